"""Applies the fixes of `autoops coverage --json` to a configuration, as a user would."""

import json
import tomllib


def get_states(coverage, name):
    """Return the states of a row's six cells, separated by spaces."""
    cells = get_row(coverage, name)["cells"].values()
    return " ".join(cell["state"].replace("not_applicable", "-") for cell in cells)


def get_row(coverage, name):
    return next(row for row in coverage["rows"] if row["name"] == name)


def list_fixes(rows, *kinds):
    """Return each distinct fix of `kinds` in `rows`, in order."""
    fixes = (fix for row in rows for cell in row["cells"].values() for fix in cell["fixes"])
    return list({json.dumps(fix): fix for fix in fixes if fix["kind"] in kinds}.values())


def apply_fixes(toml, rows):
    """Return `toml` with every configuration fix of `rows`."""
    new_tables = (fix["text"] for fix in list_fixes(rows, "add_table"))
    config = tomllib.loads("\n".join([toml, *new_tables]))
    for fix in list_fixes(rows, "set_keys", "extend_lists"):
        table = config.setdefault(fix["table"], {}) if fix["table"] else config
        if fix["table_name"]:
            [table] = (item for item in table if item["name"] == fix["table_name"])
        for key, value in tomllib.loads(fix["text"]).items():
            table[key] = table.get(key, []) + value if fix["kind"] == "extend_lists" else value
    scalars = {key: value for key, value in config.items() if isinstance(value, str)}
    blocks = [_format_keys(scalars)]
    for name in (name for name in config if name not in scalars):
        if isinstance(config[name], dict):
            blocks.append(f"[{name}]\n{_format_keys(config[name])}")
        else:
            blocks += (f"[[{name}]]\n{_format_keys(table)}" for table in config[name])
    return "".join(blocks)


def _format_keys(keys):
    return "".join(f"{key} = {json.dumps(v, ensure_ascii=False)}\n" for key, v in keys.items())
