import pytest
from e2b import CommandExitException, GitAuthException, GitUpstreamException

AUTHOR = {"author_name": "Ada", "author_email": "ada@example.invalid"}
COMMIT = "git -c user.name=Ada -c user.email=ada@example.invalid commit -q"


@pytest.fixture
def repo(sbx, sh, folder):
    """A repository with one commit, of the file `f`, on `main`."""
    path = f"{folder}/repo"
    sh(f"git init -q -b main --template= {path} && cd {path} && echo one >f && git add f && {COMMIT} -m first")
    return path


def changes(sbx, repo):
    return [(file.name, file.status, file.staged) for file in sbx.git.status(repo).file_status]


def test_init_add_and_commit(sbx, sh, folder):
    sbx.git.init(folder, initial_branch="trunk")
    sh(f"cd {folder}; touch a b")
    sbx.git.add(folder, files=["a"])
    assert changes(sbx, folder) == [("a", "added", True), ("b", "untracked", False)]
    sbx.git.commit(folder, 'it\'s "done"', **AUTHOR)
    assert sh(f"git -C {folder} log --format='%an %s' --name-only trunk") == 'Ada it\'s "done"\n\na\n'


def test_branches(sbx, repo):
    sbx.git.create_branch(repo, "topic")
    found = sbx.git.branches(repo)
    assert (found.branches, found.current_branch) == (["main", "topic"], "topic")
    sbx.git.checkout_branch(repo, "main")
    sbx.git.delete_branch(repo, "topic")
    assert sbx.git.branches(repo).branches == ["main"]
    with pytest.raises(CommandExitException, match="topic"):
        sbx.git.checkout_branch(repo, "topic")


def test_reset_and_restore(sbx, sh, repo):
    sh(f"cd {repo}; echo two >f; git add f")
    sbx.git.reset(repo, mode="mixed", target="HEAD")
    assert changes(sbx, repo) == [("f", "modified", False)]
    sbx.git.restore(repo, paths=["f"])
    assert sh(f"cat {repo}/f") == "one\n"


def test_configuration(sbx, repo):
    local = {"scope": "local", "path": repo}
    assert sbx.git.get_config("suite.key", **local) is None
    sbx.git.set_config("suite.key", "a b", **local)
    sbx.git.configure_user("Zoë", "zoe@example.invalid", **local)
    assert [sbx.git.get_config(key, **local) for key in ("suite.key", "user.name")] == ["a b", "Zoë"]


def test_push_clone_and_pull(sbx, sh, folder, repo):
    origin, copy = f"{folder}/origin.git", f"{folder}/copy"
    sbx.git.init(origin, bare=True, initial_branch="main")
    sbx.git.remote_add(repo, "origin", origin)
    assert sbx.git.remote_get(repo, "origin") == origin
    with pytest.raises(GitUpstreamException):
        sbx.git.push(repo, set_upstream=False)
    with pytest.raises(GitUpstreamException):
        sbx.git.pull(repo)
    sbx.git.push(repo, remote="origin", branch="main")
    sbx.git.clone(origin, path=copy)
    sh(f"cd {repo} && echo two >f && {COMMIT} -am second && git push -q")
    sbx.git.pull(copy)
    assert sh(f"cat {copy}/f") == "two\n"


@pytest.mark.usefixtures("guest_server")
def test_a_private_repository_needs_credentials(sbx, sh, folder, repo):
    sh(f"git -C {repo} update-server-info")
    url = f"http://127.0.0.1:8000/git{repo}/.git"
    # Its own home keeps the stored password from other cases.
    private = {"envs": {"HOME": folder}}
    with pytest.raises(GitAuthException):
        sbx.git.clone(url, path=f"{folder}/copy", **private)
    sbx.git.dangerously_authenticate("alice", "opensesame", host="127.0.0.1:8000", protocol="http", **private)
    sbx.git.clone(url, path=f"{folder}/copy", **private)
    assert sh(f"cat {folder}/copy/f") == "one\n"


def test_a_folder_that_is_no_repository_fails(sbx, folder):
    with pytest.raises(CommandExitException, match="not a git repository") as caught:
        sbx.git.status(folder)
    assert caught.value.exit_code == 128
