"""From pictures to answers: classification and detection, in Python and as C for firmware."""
