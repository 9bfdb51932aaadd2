"""What joins generated code to real firmware: boards, build systems and vendors' interfaces."""
