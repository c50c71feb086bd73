# Control variates correct each client's drift. They double the traffic.
name: scaffold
