def fell_back(report, status, *words, backend="cuda"):
    """The CPU runs, and the backend's status and one warning say why."""
    assert report["selected"]["name"] == "CPU"
    found = report["backends"][backend]
    assert found["status"] == status, found
    assert found["fix"]
    (warning,) = report["warnings"]
    assert warning.startswith("FallbackWarning: using CPU")
    for word in words:
        assert word in f"{found['reason']} {found['fix']}"
        assert word in warning
