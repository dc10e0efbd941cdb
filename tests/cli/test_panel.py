from tests.devices import until
from tests.tmux import Tmux


def test_a_pane_gets_one_panel_and_off_closes_only_that(hcom):
    hcom.join("nova")
    assert "there is no tab 'of'" in hcom.fails("panel", "of", env={"HCOM_TERMINAL": "print"})
    with Tmux(hcom, "sh", size=(160, 24)) as tmux:
        tmux.enter("hcom panel agents; hcom panel")
        tmux.sees("Opened the panel (tmux", "already open")
        tmux.sees("STATUS", "nova", pane="%1")
        assert tmux.panes() == ["%0", "%1"]
        # The person goes on typing where they were.
        assert tmux("display", "-p", "#{pane_id}").strip() == "%0"
        tmux.enter("hcom panel off")
        tmux.sees("Closed 1 panel.")
        assert tmux.panes() == ["%0"]

        tmux.enter("hcom panel")
        until(lambda: len(tmux.panes()) == 2, "a second panel")
        tmux.sees("No messages yet.", pane="%2")
        tmux.press("q", pane="%2")
        until(lambda: tmux.panes() == ["%0"], "q to close it")
        tmux.enter("hcom panel off")
        tmux.sees("No panel is open.")
