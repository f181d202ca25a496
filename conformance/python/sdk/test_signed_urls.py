from support.target import unique
from support.wire import body, refusal, web


def test_a_download_url_needs_no_headers(sbx, sh, folder):
    sh(f"printf secret >'{folder}/a b+é'")
    for options in ({}, {"use_signature_expiration": 3600}, {"user": "root"}):
        response = web.get(sbx.download_url(f"{folder}/a b+é", **options))
        assert (response.status_code, response.text) == (200, "secret")


def test_an_upload_url_writes_as_its_user(sbx, sh):
    name = unique()
    url = sbx.upload_url(name, user="root", use_signature_expiration=3600)
    assert body(web.post(url, files={"file": b"sent"})) == [{"name": name, "type": "file", "path": f"/root/{name}"}]
    assert sh(f"sudo cat /root/{name}") == "sent"


def test_an_expired_url_says_so(sbx, folder):
    download = web.get(sbx.download_url("/etc/passwd", use_signature_expiration=-3600))
    upload = web.post(sbx.upload_url(f"{folder}/f", use_signature_expiration=-3600), files={"file": b"x"})
    assert body(download, 401) == body(upload, 401) == {"code": 401, "message": "signature is already expired"}


def test_a_url_is_good_for_one_path_and_one_direction(sbx, sh, folder):
    url = sbx.download_url(f"{folder}/granted")
    assert refusal(web.get(url)) == 404
    assert refusal(web.get(url.replace("granted", "other"))) == 401
    assert refusal(web.post(url, files={"file": b"x"})) == 401
    assert sh(f"ls {folder}") == ""


def test_each_url_reaches_its_own_sandbox(sdk, sbx):
    with sdk.create() as other:
        for each in (sbx, other):
            each.commands.run("printf $E2B_SANDBOX_ID >/tmp/identity")
        found = [web.get(each.download_url("/tmp/identity")).text for each in (sbx, other)]
        assert found == [sbx.sandbox_id, other.sandbox_id]
