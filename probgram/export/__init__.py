"""Code, text, plots, HTML, NumPyro and ArviZ: functions of plain fitted values."""
