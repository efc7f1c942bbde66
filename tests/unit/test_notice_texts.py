import pytest

from experiments.notices.excerpts import last_lines, without_terminal_codes
from experiments.notices.slack import text_of
from experiments.notices.summaries import Summary
from jcs_project import environment


def test_a_log_reads_as_a_terminal_would_have_shown_it():
    log = (
        "\x1b[1;31mred\x1b[0m\r\n 10%\r 50%\r100%\x1b[K\r\n\x1b]0;title\x07\x1b]8;;http://x\x1b\\link\x1b(B\x00\tend\r"
    )

    assert without_terminal_codes(log) == "red\n100%\nlink\tend"


def test_an_excerpt_is_bounded():
    lines = last_lines("\n".join([*map(str, range(100)), "x" * 10_000, "", ""]))

    assert (len(lines), lines[0], len(lines[-1])) == (20, "81", 500)


def test_users_text_cannot_mention_link_or_leave_its_block_in_slack():
    text = text_of(Summary("<!channel> & co", "https://jcs/1/", ["<http://x|y> @here"], ["````", "<@U1>"]))

    assert text.startswith("*<https://jcs/1/|&lt;!channel&gt; &amp; co>*\n&lt;http://x|y&gt; @\u200bhere\n```\n")
    assert (text.count("<"), text.count("```"), text.endswith("&lt;@U1&gt;\n```")) == (1, 2, True)


@pytest.mark.parametrize("filler", ["&", "😀", "x"])
def test_a_slack_message_stays_whole_and_keeps_the_last_line(filler):
    text = text_of(Summary("title", "", [filler * 1000] * 9, [filler * 500] * 19 + [f"the end {filler * 490}"]))

    assert len(text.encode("utf-16-le")) // 2 <= 4000
    assert "the end" in text
    assert text.count("&") == text.count("&amp;")


def test_a_mail_url_gives_its_port_and_its_kind_of_tls():
    config = environment.mail_server("smtp+tls://jcs%40lab:p%2Fw+1@mail.example.org")

    found = [config[f"EMAIL_{name}"] for name in ("HOST_USER", "HOST_PASSWORD", "HOST", "PORT", "USE_TLS")]
    assert found == ["jcs@lab", "p/w+1", "mail.example.org", 587, True]


@pytest.mark.parametrize("url", ["hush.org", "smtps://a:hush@b", "smtp://a:hush/x@b", "smtp://", "smtp://b?tls=hush"])
def test_a_bad_mail_url_is_refused_without_its_password(url):
    with pytest.raises(ValueError, match="Write it like") as refusal:
        environment.mail_server(url)

    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("text", ["jcs", "a@b\nBcc: c@d", "JCS <>"])
def test_a_bad_sender_is_refused(text):
    with pytest.raises(ValueError, match="not an address"):
        environment.sender(text)
