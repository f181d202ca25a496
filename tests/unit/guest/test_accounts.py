"""Account files are edited without the image's own programs."""

import pytest

from hullbox.guest import accounts
from hullbox.guest.accounts import Account
from hullbox.guest.protocol import RefusedError

FILES = {
    "passwd": "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\nuser2:x:1001:1000:::/bin/sh\n",
    "shadow": "root:*:::::::\nuser:secret:::::::\n",
    "group": "root:x:0:\nsudo:x:27:user2\nuser:x:1000:\n",
}


@pytest.fixture(autouse=True)
def etc(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
        monkeypatch.setattr(accounts, f"_{name.upper()}", str(tmp_path / name))
    monkeypatch.setattr(accounts, "_GROUP_FILES", (str(tmp_path / "group"), str(tmp_path / "gshadow")))
    monkeypatch.setattr(accounts, "_ACCOUNT_FILES", [str(tmp_path / name) for name in (*FILES, "gshadow")])
    return tmp_path


def test_an_account_without_a_home_gets_the_root_directory():
    assert accounts.find_account("user2") == Account(name="user2", uid=1001, gid=1000, home="/")


def test_joining_a_group_twice_lists_the_member_once(etc):
    accounts.join_group("user", "sudo")
    accounts.join_group("user", "sudo")
    assert "sudo:x:27:user2,user\n" in (etc / "group").read_text()
    assert accounts.find_account("user").groups() == [27, 1000]


def test_clearing_a_password_changes_that_account_alone(etc):
    accounts.clear_password("user")
    assert (etc / "shadow").read_text() == "root:*:::::::\nuser::::::::\n"


def test_removing_an_account_keeps_those_with_similar_names(etc):
    accounts.join_group("user", "sudo")
    accounts.remove_account("user")
    assert accounts.user_names() == {0: "root", 1001: "user2"}
    assert (etc / "group").read_text() == "root:x:0:\nsudo:x:27:user2\n"
    with pytest.raises(RefusedError, match="invalid username: 'user'"):
        accounts.find_account("user")
