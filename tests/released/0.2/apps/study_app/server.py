from pathlib import Path

from blindsum.sim.study import server_app

app = server_app(Path(__file__).with_name("settings.json"))
