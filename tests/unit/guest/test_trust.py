import hashlib
import io
import ssl

import pytest

from hullbox.guest.trust import java_store


@pytest.mark.parametrize("certificates", [[], [b"first" * 100, bytes(range(256))]])
def test_javas_store_holds_each_certificate_under_the_usual_password(certificates):
    store = java_store("# A comment\n".join(map(ssl.DER_cert_to_PEM_cert, certificates)).encode())
    read = io.BytesIO(store).read

    def number(size):
        return int.from_bytes(read(size))

    assert (number(4), number(4), number(4)) == (0xFEEDFEED, 2, len(certificates))
    for index, der in enumerate(certificates):
        entry = number(4), read(number(2)), number(8), read(number(2)), read(number(4))
        assert entry == (2, b"root-%d" % index, 0, b"X.509", der)
    assert read() == hashlib.sha1("changeit".encode("utf-16-be") + b"Mighty Aphrodite" + store[:-20]).digest()
