"""The papers' tables and figures. Each is a file in configs/experiment, of one of a few kinds."""
