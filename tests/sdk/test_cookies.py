import offrun
from offrun._links.cookies import cookie_header, cookies_in


def test_every_cookie_goes_back_without_its_attributes():
    headers = [("set-cookie", "route=a1; path=/"), ("date", "x=y"), ("set-cookie", "LB=q/w+e==; Secure; Max-Age=60")]
    assert cookie_header(cookies_in(headers)) == (("cookie", "route=a1; LB=q/w+e=="),)


def test_a_cookie_that_is_cleared_or_cannot_be_sent_is_left_out():
    headers = [("set-cookie", value) for value in ("route=; Max-Age=0", "nameless", "name=café", "tab=a\tb")]
    assert cookie_header(cookies_in(headers)) == cookie_header(cookies_in(None)) == ()


def test_a_server_alone_is_not_taken_for_a_proxy(server):
    with offrun.connect(server.address, same_host=False) as client:
        assert not client._session.dialer.cookies
