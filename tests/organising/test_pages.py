"""A challenge's Markdown, images, announcements and agreement."""

from html.parser import HTMLParser

import pytest

from fidopt_server.web.markdown import markdown
from tests.organising.hosts import PHASE, challenge_of
from tests.organising.test_drafts import png

API = "/api/v1/challenges/liver"


def tags_of(text):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(markdown(text, "liver"))
    return found


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script> <img src=x onerror=alert(1)>",
        "[a](javascript:alert(1)) ![a](javascript:alert(1))",
        r"$\href{javascript:alert(1)}{x}$",
        r"$\text{<script>alert(1)</script>}$ $\text{&lt;script&gt;}$",
        r'$\color{red" onclick="alert(1)}{x}$ $\style{background:url(//example.org)}{x}$',
        '$$x$$ (a" onclick="alert(1))',
        r"$\newcommand{\a}{\a\a}\a$",
        "$" + "{" * 900 + "x" + "}" * 900 + "$",
    ],
)
def test_markdown_can_run_nothing_and_fetch_nothing(text):
    for tag, attributes in tags_of(text):
        assert tag in ("p", "span", "div", "code") or tag.startswith("m")
        assert attributes.keys() <= {"class", "display", "stretchy", "width"}


def test_formulas_are_mathml_prices_stay_text_and_images_are_the_challenge_s_own():
    assert "<mfrac><mrow><mi>a</mi></mrow><mrow><mi>β</mi></mrow></mfrac><mo>&lt;</mo>" in markdown(
        r"$\frac{a}{\beta} < 1$", "liver"
    )
    assert markdown("Prizes of $500 and $200.", "liver") == "<p>Prizes of $500 and $200.</p>\n"
    assert tags_of("![A](<figures/a b.png>) ![B](https://example.org/b.png)")[1:] == [
        ("img", {"src": "/images/liver/a%20b.png", "alt": "A"}),
        ("a", {"href": "https://example.org/b.png"}),
    ]


def test_an_image_is_served_as_what_it_is_and_a_missing_one_is_named(host):
    host.apply({"slug": "liver", "title": "Liver", "logo": "art/logo.jpg"})
    assert "art/logo.jpg" in host.admin.get(f"{API}/status").json()["warnings"][0]
    drawing = host.admin.put(f"{API}/images/logo.jpg", content=b'<svg xmlns="http://www.w3.org/2000/svg"/>')
    assert "not a PNG, JPEG, GIF or WebP" in drawing.json()["detail"]
    assert host.admin.put(f"{API}/images/logo.jpg", content=png() + bytes(2_000_000)).status_code == 413
    assert host.account("ada").put(f"{API}/images/logo.jpg", content=png()).status_code == 403
    host.admin.post("/manage/liver/images", files={"file": ("logo.jpg", png())}).raise_for_status()
    served = host.visitor.get("/images/liver/logo.jpg")
    assert (served.content, served.headers["content-type"]) == (png(), "image/png")
    assert host.admin.get(f"{API}/status").json()["warnings"] == []
    host.admin.delete(f"{API}/images/logo.jpg")
    assert host.visitor.get("/images/liver/logo.jpg").status_code == 404


def test_an_announcement_shows_on_the_challenge_s_pages_once_and_as_text(host):
    host.build()
    host.apply(challenge_of())
    first, again = (host.admin.post(f"{API}/announcements", json={"title": "<b>Late</b>"}).json() for _ in range(2))
    assert first == again
    for path in ("/c/liver", "/c/liver/test", "/c/liver/test/submit", "/announcements/liver"):
        assert host.visitor.get(path).text.count("&lt;b&gt;Late&lt;/b&gt;") == 1
    assert host.account("ada").post(f"{API}/announcements", json={"title": "Mine"}).status_code == 403
    host.admin.delete(f"{API}/announcements/{first['id']}")
    assert host.visitor.get(f"{API}/announcements").json() == []


def test_each_text_of_an_agreement_must_be_accepted_before_a_download_or_a_submission(host):
    host.build()
    host.apply(challenge_of(agreement="First text."))
    ada = host.account("ada")

    def refusals():
        return host.why_refused(ada), ada.get(f"{PHASE}/downloads/test-inputs").status_code

    first = ada.get(f"{API}/agreement").json()["sha256"]
    assert "has a data-use agreement" in refusals()[0] and refusals()[1] == 403
    ada.post(f"{API}/agreement", json={"sha256": first}).raise_for_status()
    assert refusals() == (None, 200)
    host.apply(challenge_of(agreement="Second text."))
    assert "has changed" in refusals()[0] and refusals()[1] == 403
    assert ada.post(f"{API}/agreement", json={"sha256": first}).status_code == 409
    earlier = ada.get(f"{API}/agreement", params={"sha256": first}).json()
    assert earlier["markdown"] == "First text." and earlier["accepted_at"]
    assert first[:12] in host.admin.get("/manage/liver/people").text
