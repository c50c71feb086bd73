from pathlib import Path

from blindsum.sim.vertical import server_app

app = server_app(Path(__file__).with_name("settings.json"))
