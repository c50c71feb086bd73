from pathlib import Path

from blindsum.sim.vertical import client_app

app = client_app(Path(__file__).with_name("settings.json"))
