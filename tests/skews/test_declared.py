"""The file of requirements beside a failing program."""

import pytest

from doctor.model.snapshot.environment import Environment
from doctor.tracebacks.declared import Declared


@pytest.mark.parametrize(
    ("text", "absent"),
    [
        ("\ufeffrich[jupyter]>=13  # a comment \\\n-r more.txt\ntqdm\n", ["rich[jupyter]>=13", "tqdm"]),
        ("tqdm==4.0 \\\r\n    --hash=sha256:00 \\\r\n    --hash=sha256:11\r\n", ["tqdm==4.0"]),
        ('pywin32 \\\n    ; sys_platform == "win32"\n', []),
        ("libs\\widget-1.0-py3-none-any.whl\nvendor\\widget\nwidget @ file:widget\n", []),
    ],
)
def test_only_what_it_names_on_an_index_is_installed(text, absent):
    assert Declared("requirements.txt", text, Environment("env", "python", "3.12.0")).absent() == absent
