"""NXP's Neutron."""
