"""The PGA's networks and losses. docs/pga.md lists the function that implements each equation of Olier et al."""
