from support.wire import body, rpc_refusal


def call(box, method, **message):
    return box.call(f"/filesystem.Filesystem/{method}", message)


def test_an_empty_path_is_home_and_depth_zero_is_one(box, sh, folder):
    assert body(call(box, "Stat"))["entry"]["path"] == "/home/user"
    sh(f"mkdir -p {folder}/a/b")
    assert [entry["name"] for entry in body(call(box, "ListDir", path=folder))["entries"]] == ["a"]


def test_special_files_have_no_type(box, sh, folder):
    sh(f"mkfifo {folder}/pipe")
    [entry] = body(call(box, "ListDir", path=folder))["entries"]
    assert (entry["name"], entry.get("type", "FILE_TYPE_UNSPECIFIED")) == ("pipe", "FILE_TYPE_UNSPECIFIED")


def test_errors_have_their_code_and_status(box):
    assert rpc_refusal(call(box, "Stat", path="/no/such/place")) == (404, "not_found")
    assert rpc_refusal(call(box, "MakeDir", path="/etc")) == (409, "already_exists")
    assert rpc_refusal(call(box, "ListDir", path="/etc/passwd")) == (400, "invalid_argument")


def test_permissions_do_not_limit_the_file_routes(box, sh, folder):
    sh(f"sudo sh -c 'umask 077; echo guarded >{folder}/f'")
    assert box.request("GET", "/files", params={"path": f"{folder}/f", "username": "user"}).text == "guarded\n"
