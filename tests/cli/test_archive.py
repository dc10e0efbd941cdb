def test_clear_hides_the_history_and_loses_nothing(hcom):
    hcom.join("nova")
    old = hcom.json("send", "@nova", "old")["event_id"]
    assert "hcom archive 1" in hcom("clear")
    assert "already empty" in hcom("clear")
    hcom("send", "--name", "nova", "--reply-to", old, "new")

    def texts(*args):
        return [line["data"]["text"] for line in hcom.lines(*args, "--type", "message")]

    assert texts("events") == ["new"]
    assert texts("archive", 1) == ["old"]
    assert texts("events", "--all") == ["old", "new"]
    assert [each["messages"] for each in hcom.json("archive")] == [1]
    assert hcom.texts("nova") == ["old"]
    assert "no archive 2" in hcom.fails("archive", 2)
