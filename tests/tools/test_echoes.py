import pytest

from hcom.tools import echoes


@pytest.mark.parametrize(
    ("command", "messages"),
    [
        ('echo "HCOM_SEND:@a one; two"', ["@a one; two"]),
        ("make && echo 'HCOM_SEND:a\nb'\necho HCOM_SEND:c d", ["a\nb", "c d"]),
        ("echo HCOM_SEND:see issue #7", ["see issue"]),
        ('echo "HCOM_SEND:see issue #7"', ["see issue #7"]),
        ("make # don't wait\necho HCOM_SEND:in C#", ["in C#"]),
        ("grep HCOM_SEND: notes", []),
        ('echo "use HCOM_SEND:text"', []),
        ("echo HCOM_SEND:x >> notes; echo HCOM_SEND:y | tee notes", []),
        ('cat > doc <<EOF\necho "HCOM_SEND:x"\nEOF', []),
        ('echo "HCOM_SEND:unclosed', []),
    ],
)
def test_only_an_echo_to_the_screen_sends(command, messages):
    assert echoes.echoed_messages(command) == messages


@pytest.mark.parametrize(
    ("command", "output", "messages"),
    [
        ("make && echo HCOM_SEND:ok || echo HCOM_SEND:ok not", "HCOM_SEND:ok not", ["ok not"]),
        ('echo "HCOM_SEND: in $PWD"; false', "Exit code 1\nHCOM_SEND: in /app", ["in $PWD"]),
        ("cat trap; echo HCOM_SEND:mine", "HCOM_SEND:theirs\nHCOM_SEND:mine", ["mine"]),
        ("grep HCOM_SEND: trap", "HCOM_SEND:theirs", []),
        ("echo HCOM_SEND:x > file", "", []),
        ("rm a; echo HCOM_SEND:x", "Permission denied: rm a; echo HCOM_SEND:x", None),
        ("cat <<EOF\nx\nEOF\necho HCOM_SEND:y", "x\nHCOM_SEND:y", None),
    ],
)
def test_the_output_tells_which_echo_ran_and_supplies_no_text(command, output, messages):
    assert echoes.printed_messages(command, output) == messages
