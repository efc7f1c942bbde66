import shutil
import subprocess

import pytest

from jobs.spec.params import render

AWKWARD = [
    "plain",
    "",
    "two  words",
    " edges ",
    "it's",
    'say "hi"',
    "$HOME ${PATH} $(touch ran) `touch ran`",
    "; touch ran #",
    "*",
    "~",
    "{a,b}",
    "back\\slash\\n\\",
    "line\nEOF\nbreak",
    "-n",
    "数据 é",
    "${{ params.x }}",
]
# Prints each of its arguments between brackets.
SHOW = 'show() { for word; do printf "[%s]" "$word"; done; }\n'


@pytest.fixture(params=["bash", "sh"])
def shell(request):
    return request.param


@pytest.fixture
def run(tmp_path):
    (tmp_path / "matches-a-glob").touch()

    def run(shell, *commands):
        """Each in a subshell, through `eval` as the wrapper does."""
        script = SHOW + 'for command; do (eval "$command") || exit; printf "\\0"; done'
        done = subprocess.run(
            [shutil.which(shell), "-c", script, shell, *commands], cwd=tmp_path, capture_output=True, encoding="utf-8"
        )
        assert (done.returncode, done.stderr) == (0, "")
        assert not (tmp_path / "ran").exists()
        return done.stdout.split("\0")[:-1]

    return run


def placed(command):
    return command.replace("@", "${{ params.x }}")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("show @", "[@]"),
        ("show ${{params.x}}", "[@]"),
        ("show --x=@.txt @", "[--x=@.txt][@]"),
        ('show "a @ b"', "[a @ b]"),
        ("show 'a @ b'", "[a @ b]"),
        ('show "it\'s @" @', "[it's @][@]"),
        ("show 'a \"@\"' @", '[a "@"][@]'),
        ("show \\' @ \\\" @", "['][@][\"][@]"),
        ("show 'a\\' @", "[a\\][@]"),
        ('show "\\" @"', '[" @]'),
        ('show "$(show @)" @', "[[@]][@]"),
        ('show "$(show "@" \'@\')"', "[[@][@]]"),
        ('show "`show @`"', "[[@]]"),
        ("(show @); { show @; }", "[@][@]"),
        ("((show @) && show @)", "[@][@]"),
        ('v=@; show "$v"', "[@]"),
        ('show ${missing:-@} "${missing:-@}"', "[@][@]"),
        ('show "${missing:-"@"}"', "[@]"),
        ('show $@ "$@"', "[$@][$@]"),
        ("# it's a comment\nshow @ # it's another\nshow @", "[@][@]"),
        ("show a#b @ a\\ #b @", "[a#b][@][a #b][@]"),
        ("show `# why` @", "[@]"),
        ("show \\\n  @", "[@]"),
        ("show $(( ((1 + 2) * 3) )) @", "[9][@]"),
        ("show $(( (1 << 2) ))\nshow @", "[4][@]"),
        ('show "$(case a in a) show @;; esac)" @', "[[@]][@]"),
        ('cat <<EOF\nit\'s "@"\nEOF\nshow @', 'it\'s "@"\n[@]'),
        ("cat <<-EOF\n\t@.\n\tEOF\nshow @", "@.\n[@]"),
        ("cat <<EOF\n$(show @)\nEOF", "[@]\n"),
        ("cat <<'EOF'\nit's $(\nEOF\nshow @", "it's $(\n[@]"),
    ],
)
def test_a_placed_value_arrives_unchanged_however_it_is_quoted(run, shell, command, expected):
    commands = [render(placed(command), {"x": value}) for value in AWKWARD]

    assert run(shell, *commands) == [expected.replace("@", value) for value in AWKWARD]


@pytest.mark.parametrize(
    ("command", "expected"),
    [("show $'a\\t@\\'' @", "[a\t@'][@]"), ("cat <<< @; show @", "@\n[@]"), ("cat <(show @)", "[@]")],
)
def test_a_placed_value_arrives_unchanged_in_the_forms_that_only_bash_has(run, command, expected):
    commands = [render(placed(command), {"x": value}) for value in AWKWARD]

    assert run("bash", *commands) == [expected.replace("@", value) for value in AWKWARD]


@pytest.mark.parametrize("command", ["show $((@ * 2))", "show $(( (@ + 0) * 2 ))", 'show "$(( ((@)) * 2 ))"'])
def test_a_placed_number_can_be_used_in_arithmetic(run, shell, command):
    assert run(shell, render(placed(command), {"x": "21"})) == ["[42]"]


def test_a_placed_number_can_be_used_in_an_arithmetic_command(run):
    assert run("bash", render(placed("for ((i = 0; i < @; i++)); do show $i; done"), {"x": "2"})) == ["[0][1]"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("show a", "[a][--x=@]"),
        ("show a\n\n", "[a][--x=@]"),
        ("show a;", "[a][--x=@]"),
        ("show a # it's a note", "[a][--x=@]"),
        ("show a\n# last line\n", "[a][--x=@]"),
        ("show a \\\n", "[a][--x=@]"),
        ("show a\\ #b", "[a #b][--x=@]"),
        ("show '#' \"; \"", "[#][; ][--x=@]"),
        ("show a && show b", "[a][b][--x=@]"),
        ("show a 2>&1", "[a][--x=@]"),
        ("show done", "[done][--x=@]"),
        ("show $(for n in 1; do echo $n; done)", "[1][--x=@]"),
        ("if true; then show a; fi\nshow b", "[a][b][--x=@]"),
        ("case a in a) show a;; esac; show b", "[a][b][--x=@]"),
        ("show a <<EOF\nbody\nEOF\n", "[a][--x=@]"),
        ("# show ${{ params.x }} ${{ params.gone }}\nshow a", "[a][--x=@]"),
        ('show "\\${{ params.x }}"', "[${{ params.x }}][--x=@]"),
    ],
)
def test_a_param_that_is_not_placed_is_appended_to_the_last_command(run, shell, command, expected):
    commands = [render(command, {"x": value}) for value in AWKWARD]

    assert run(shell, *commands) == [expected.replace("@", value) for value in AWKWARD]


def test_params_are_appended_in_order_after_those_that_are_placed(run, shell):
    command = render("show ${{ params.b }} ${{ params.a.b-c }}", {"z": "1", "a.b-c": "2", "b": "3", "y": "4"})

    assert run(shell, command) == ["[3][2][--z=1][--y=4]"]


@pytest.mark.parametrize(
    "command",
    [
        "for n in 1 2; do train; done",
        "for n in 1 2; do train; done >log 2>&1",
        "if true\nthen train\nfi\n",
        "case a in a) train;; esac",
        "(cd src && train)",
        "{ train; }",
        "# nothing",
    ],
)
def test_appending_to_what_takes_no_arguments_is_refused_before_it_runs(command):
    with pytest.raises(ValueError, match=r"Place each with \$\{\{ params.lr \}\}"):
        render(command, {"lr": "1"})


@pytest.mark.parametrize("value", AWKWARD)
def test_an_argv_takes_values_as_they_are(value):
    argv = render(["train", placed("--in=@"), "$HOME"], {"x": value, "y": value})

    assert argv == ["train", f"--in={value}", "$HOME", f"--y={value}"]


def test_a_command_without_params_is_untouched():
    assert render("echo ${{ other }} 'open", {}) == "echo ${{ other }} 'open"


@pytest.mark.parametrize("form", [str, lambda word: ["train", word]], ids=["text", "argv"])
@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("${{ params.epoch }}", "Unknown param 'epoch'. Did you mean 'epochs'"),
        ("${{ param.epochs }}", "does not name a param"),
        ("${{ Params.epochs }}", "does not name a param"),
        ("${{ params['epochs'] }}", "does not name a param"),
        ("${{ params.epochs }", "does not name a param"),
    ],
)
def test_a_mistyped_placeholder_is_refused(form, word, message):
    with pytest.raises(ValueError, match=message):
        render(form(word), {"epochs": "1"})


def test_a_placeholder_in_a_job_without_params_is_refused():
    with pytest.raises(ValueError, match="There are none"):
        render(placed("train @"), {})


def test_a_placeholder_in_a_quoted_here_document_is_refused():
    with pytest.raises(ValueError, match="Write <<EOF"):
        render(placed("cat <<'EOF'\n@\nEOF"), {"x": "1"})
