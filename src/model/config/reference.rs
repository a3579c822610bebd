//! Writes `docs/reference/config.md` from the comments on the config's fields.

const INTRODUCTION: &str = "# Config

`.agentlab/config.yaml` takes effect once it is approved: commit it, then `agentlab approve --trunk`. An unknown key is an
error that names its line and the nearest known key. One value may stand for a list. Lengths of time need a unit: `90s`,
`30m`, `1h30m`. In a path pattern, `*` stays within a folder, `**` crosses folders, and a folder means everything in it.

This page is generated from the code.
";

/// A heading, the struct, and what to read with it.
const SECTIONS: [(&str, &str, &str); 19] = [
    (
        "The top level",
        "Config",
        "Only `version` and `agents` are needed.",
    ),
    (
        "agents",
        "Agent",
        "See [Routing](../concepts/routing.md) and [Grants](../guides/grants.md).",
    ),
    ("mounts", "Mounts", "An agent's folders on the host."),
    ("targets", "Target", "See [Targets](../guides/targets.md)."),
    (
        "workspace",
        "Workspace",
        "See [Workspaces](../concepts/workspaces.md).",
    ),
    (
        "providers",
        "ProviderEntry",
        "`anthropic`, `openai`, `gemini` and `ollama` are predefined. An entry of such a name changes only the keys that it has.",
    ),
    (
        "budget",
        "Budget",
        "See [Budgets](../guides/budgets.md#setting-budgets). There is none unless you set one.",
    ),
    ("prices", "Price", "See [Prices](prices.md)."),
    ("review", "Review", "See [Review](../guides/review.md)."),
    (
        "retry",
        "Retry",
        "See [Failures](../concepts/failures.md#failed-runs).",
    ),
    (
        "services",
        "Service",
        "See [Grants](../guides/grants.md#services).",
    ),
    ("mcp", "McpServer", "See [Grants](../guides/grants.md)."),
    ("guards", "Guards", "See [Guards](../guides/guards.md)."),
    ("remote", "Remote", "See [Remotes](../concepts/remotes.md)."),
    (
        "forge",
        "Forge",
        "See [Pull requests](../guides/pull-requests.md).",
    ),
    ("alerts", "Alerts", "See [Alerts](../guides/alerts.md)."),
    (
        "channels",
        "Channel",
        "See [Notifications](../guides/notifications.md).",
    ),
    (
        "console",
        "Console",
        "See [The console](../guides/console.md#from-a-phone).",
    ),
    ("chat", "Chat", "See [Chat](../guides/chat.md)."),
];

#[test]
fn the_config_reference_is_the_code() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/documents")).unwrap();
    let source: String = files
        .filter_map(|file| std::fs::read_to_string(file.unwrap().path()).ok())
        .collect();
    let field =
        regex::Regex::new(r"(?:/// (.*)\n +)?(#\[.*\n +)?(?:pub\S* )?_?(\w+): .*,\n").unwrap();
    let mut page = String::from(INTRODUCTION);
    for (heading, name, advice) in SECTIONS {
        page +=
            &format!("\n## {heading}\n\n{advice}\n\n| Key | Default | Meaning |\n|---|---|---|\n");
        let fields = source
            .split_once(&format!("pub struct {name} {{\n"))
            .unwrap()
            .1
            .split_once("\n}")
            .unwrap()
            .0
            .to_owned()
            + "\n";
        for found in field
            .captures_iter(&fields)
            .filter(|found| !found[0].contains("serde(skip)"))
        {
            let comment = found
                .get(1)
                .unwrap_or_else(|| panic!("{name}.{} has no comment", &found[3]))
                .as_str();
            let comment = comment.replace(" Required.", " Default: *required*.");
            let (meaning, default) = comment.split_once(" Default: ").unwrap_or((&comment, ""));
            page += &format!(
                "| `{}` | {} | {meaning} |\n",
                &found[3],
                default.trim_end_matches('.')
            );
        }
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/config.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "run the tests with UPDATE_DOCS=1"
    );
}
