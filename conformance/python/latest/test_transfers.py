import pytest


@pytest.mark.parametrize("gzip", [False, True], ids=["plain", "gzip"])
def test_data_of_unknown_length_is_uploaded(sdk, sbx, sh, folder, gzip):
    pieces = [b"%d\n" % n for n in range(100)]

    async def one_by_one():
        for piece in pieces:
            yield piece

    sbx.files.write(f"{folder}/f", one_by_one() if sdk.is_async else iter(pieces), gzip=gzip)
    assert sh(f"cat {folder}/f").encode() == b"".join(pieces)
