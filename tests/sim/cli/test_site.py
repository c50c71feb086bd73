import pytest

from blindsum.sim.cli.main import main
from blindsum.sim.deployment import app_sources

CLIENT = """from flwr.clientapp import ClientApp
from blindsum.strategies import secure_mod
app = ClientApp(mods={})
"""


@pytest.mark.parametrize(
    ("mods", "status", "said"),
    [
        ("[]", 2, "lacks secure_mod"),
        ("[lambda *given: secure_mod(*given)]", 0, "Unless one of them calls it"),
        ("[print, secure_mod.configure(min_clients=5)]", 0, "found no problem"),
    ],
)
def test_a_site_is_told_if_its_app_may_reply_in_the_clear(tmp_path, capsys, mods, status, said):
    for path, text in app_sources("own", "An app.", "", lambda _: CLIENT.format(mods)).items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    assert main(["site", "check", str(tmp_path)]) == status
    text = " ".join("".join(capsys.readouterr()).split())
    assert said in text
    assert ("no problem" in text) == ("no problem" in said)
