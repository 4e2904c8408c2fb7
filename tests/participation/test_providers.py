"""Signing in through OpenID Connect and with a Hugging Face token, against a stand-in on loopback."""

import httpx
import pytest
from joserfc.jwk import RSAKey

from fidopt.client.connection import Connection, connect, sign_in_with_huggingface
from fidopt.contracts.accounts import AccountView, is_private_channel
from fidopt.contracts.errors import Refusal
from fidopt_server.accounts.tokens import revoke_tokens
from fidopt_server.database.tables import Account, TokenKind
from fidopt_server.settings import load_settings
from tests.participation.providers import CLIENT_ID, CLIENT_SECRET, running_provider
from tests.participation.sites import answer, refusal, unique

HF_TOKEN = "hf_madeUpForThisTest"


@pytest.fixture(scope="module")
def running():
    with running_provider() as provider:
        yield provider


@pytest.fixture
def provider(running, configure, monkeypatch, tmp_path):
    monkeypatch.setenv("FIDOPT_CACHE", str(tmp_path / "cache"))
    running.claims = {"sub": unique("id"), "preferred_username": unique("team")}
    user = {"type": "user", "id": running.claims["sub"], "name": running.claims["preferred_username"]}
    user["emailVerified"], running.email_claims, running.has_userinfo = True, {"email_verified": True}, False
    running.users, running.asked, running.signing_key = {HF_TOKEN: (200, user)}, [], running.key
    client = {"oidc_client_id": CLIENT_ID, "oidc_client_secret": CLIENT_SECRET}
    configure(oidc_issuer="Hugging Face", hf_endpoint=running.url, hf_tokens=True, **client)
    return running


def return_address(browser):
    return httpx.get(browser.get("/sign-in/provider?next=/c/benchmark").headers["location"]).headers["location"]


def sign_in(local):
    browser = local.client()
    assert browser.get(return_address(browser)).headers["location"] == "/c/benchmark"
    return answer(browser.get("/api/v1/account"))


def test_a_provider_vouches_for_an_account_that_survives_a_change_of_name(local, provider):
    assert "Sign in through Hugging Face" in local.client().get("/sign-in").text
    account = sign_in(local)
    assert (account["name"], account["verified"]) == (provider.claims["preferred_username"], True)
    provider.claims["preferred_username"] = "renamed"
    assert sign_in(local) == account
    exchanged = local.client().post("/api/v1/sign-in/huggingface", json={"token": HF_TOKEN})
    assert answer(exchanged)["account"] == account["name"]


def test_any_provider_is_found_by_discovery(local, provider, configure):
    configure(oidc_issuer=f"{provider.url}/.well-known/openid-configuration", oidc_title="the hospital")
    assert "Sign in through the hospital" in local.client().get("/sign-up").text
    provider.claims["email_verified"] = False
    assert sign_in(local)["verified"] is False


@pytest.mark.parametrize("has_userinfo", [False, True])
@pytest.mark.parametrize(
    ("said", "verified"), [(True, True), ("true", True), (False, False), ("false", False), (None, False)]
)
def test_an_account_is_verified_only_when_the_provider_says_so(local, provider, has_userinfo, said, verified):
    provider.has_userinfo, provider.email_claims = has_userinfo, {} if said is None else {"email_verified": said}
    assert sign_in(local)["verified"] is verified


def test_a_hugging_face_token_that_does_not_show_the_email_gives_an_unverified_account(
    local, provider, address, monkeypatch
):
    del provider.users[HF_TOKEN][1]["emailVerified"]
    monkeypatch.setenv("HF_TOKEN", HF_TOKEN)
    assert not connect(address).get("/account", AccountView).verified


def test_a_name_at_the_provider_gives_no_claim_to_an_account_here(local, provider):
    admin = local.person(admin=True).account.name
    provider.claims["preferred_username"] = admin.upper()
    assert sign_in(local)["name"] == f"{admin.upper()}-2"


@pytest.mark.parametrize(
    "wrong", [{"aud": "another site"}, {"iss": "http://127.0.0.1:1"}, {"nonce": "old"}, {"exp": 1}, {"sub": ""}, "key"]
)
def test_a_wrong_id_token_signs_nobody_in(local, provider, wrong):
    if wrong == "key":
        provider.signing_key = RSAKey.generate_key(2048, {"kid": "1"})
    else:
        provider.claims |= wrong
    browser = local.client()
    assert browser.get(return_address(browser)).status_code == 403
    refusal(browser.get("/api/v1/account"), 401)


def test_a_sign_in_ends_only_in_the_browser_that_began_it(local, provider):
    began, other = local.client(), local.client()
    address = return_address(began)
    assert other.get(address).status_code == 403
    return_address(other)
    assert other.get(address).status_code == 403
    assert began.get("/sign-in/provider/return?error=access_denied").status_code == 403


@pytest.mark.parametrize("saved", [False, True])
def test_a_hugging_face_token_is_exchanged_once_and_kept_nowhere(
    local, provider, address, saved, monkeypatch, tmp_path
):
    if saved:
        (tmp_path / "huggingface").mkdir()
        (tmp_path / "huggingface" / "token").write_text(HF_TOKEN + "\n")
    else:
        monkeypatch.setenv("HF_TOKEN", HF_TOKEN)
    for _ in range(2):
        account = connect(address).get("/account", AccountView)
        assert (account.name, account.verified) == (provider.claims["preferred_username"], True)
    assert provider.asked == [HF_TOKEN]
    kept = [
        path for root in (local.site.settings.folder, tmp_path / "cache") for path in root.rglob("*") if path.is_file()
    ]
    assert not [path for path in kept if HF_TOKEN.encode() in path.read_bytes()]

    with local.site.writing() as session:
        revoke_tokens(session, session.query(Account).filter_by(name=account.name).one(), TokenKind.API)
    assert connect(address).get("/account", AccountView) == account


def test_a_hugging_face_token_goes_only_where_it_is_wanted_and_private(
    local, provider, address, configure, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", HF_TOKEN)
    connection = Connection(address)
    # Its requests still go to loopback.
    connection.url = "http://fidopt.invalid"
    with pytest.raises(Refusal, match="has no HTTPS"):
        sign_in_with_huggingface(connection)
    configure(hf_tokens=False)
    with pytest.raises(Refusal, match="set FIDOPT_TOKEN"):
        connect(address)
    refusal(local.client().post("/api/v1/sign-in/huggingface", json={"token": HF_TOKEN}), 404)
    assert provider.asked == []


def test_which_addresses_are_private():
    private = ["https://site.invalid", "http://localhost:8000", "http://127.0.0.2", "http://[::1]:1"]
    others = ["http://localhost.invalid", "http://127.0.0.1.invalid", "http://127.0.0.1@site.invalid", "localhost"]
    assert [url for url in private + others if is_private_channel(url)] == private


def test_only_a_persons_valid_token_is_exchanged(local, provider):
    provider.users |= {"of-a-group": (200, {"type": "org", "id": "1", "name": "group"}), "limited": (429, {})}
    for token, status, cause in [
        ("unknown", 401, "hf auth login"),
        ("of-a-group", 401, "person"),
        ("limited", 409, "later"),
    ]:
        assert cause in refusal(local.client().post("/api/v1/sign-in/huggingface", json={"token": token}), status)


@pytest.mark.parametrize(
    ("issuer", "client", "cause"),
    [("huggingface", "", "FIDOPT_OIDC_CLIENT_ID"), ("http://idp.invalid", "site", "https://")],
)
def test_a_provider_that_is_half_or_unsafely_set_is_refused(monkeypatch, issuer, client, cause):
    monkeypatch.setenv("FIDOPT_OIDC_ISSUER", issuer)
    monkeypatch.setenv("FIDOPT_OIDC_CLIENT_ID", client)
    with pytest.raises(Refusal, match=cause):
        load_settings()
