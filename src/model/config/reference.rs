//! Writes `docs/reference/config.md` from the comments on the config's fields.

use std::fs;
use std::path::Path;

const INTRODUCTION: &str = "# Config

`.agentlab/config.yaml` takes effect once it is approved: commit it, then `agentlab approve
--trunk`. An unknown key is an error that names its line and the nearest known key. One value may
stand for a list. Lengths of time need a unit: `90s`, `30m`, `1h30m`. In a path pattern, `*` stays
within a folder, `**` crosses folders, and a folder means everything in it.

This page is generated from the code.
";

struct Section {
    heading: &'static str,
    /// The struct whose fields are the section's keys.
    type_name: &'static str,
    introduction: &'static str,
}

const SECTIONS: [Section; 35] = [
    Section {
        heading: "The top level",
        type_name: "Config",
        introduction: "Only `version` and `agents` are needed.",
    },
    Section {
        heading: "agents",
        type_name: "Agent",
        introduction: "See [Routing](../concepts/routing.md) and [Grants](../guides/grants.md).",
    },
    Section {
        heading: "mounts",
        type_name: "Mounts",
        introduction: "An agent's or a project's folders on the host.",
    },
    Section {
        heading: "targets",
        type_name: "Target",
        introduction: "See [Targets](../guides/targets.md).",
    },
    Section {
        heading: "on_change",
        type_name: "OnChange",
        introduction: "See [Targets](../guides/targets.md).",
    },
    Section {
        heading: "verify",
        type_name: "Verify",
        introduction: "See [Health and drift](../guides/health.md#health).",
    },
    Section {
        heading: "preview",
        type_name: "Preview",
        introduction: "See [Previews](../guides/previews.md).",
    },
    Section {
        heading: "drift",
        type_name: "Drift",
        introduction: "See [Health and drift](../guides/health.md#drift).",
    },
    Section {
        heading: "projects",
        type_name: "Project",
        introduction: "See [Projects and clients](../guides/projects.md).",
    },
    Section {
        heading: "A project's workspace",
        type_name: "ProjectWorkspace",
        introduction: "The keys of a project's `workspace`.",
    },
    Section {
        heading: "A project's tickets",
        type_name: "IssueTickets",
        introduction: "See [Tickets](../guides/tickets.md#issues).",
    },
    Section {
        heading: "clients",
        type_name: "Client",
        introduction: "A client needs an entry here only to set these.",
    },
    Section {
        heading: "desks",
        type_name: "Desk",
        introduction: "See [Tickets](../guides/tickets.md#a-help-desk).",
    },
    Section {
        heading: "A desk's fields",
        type_name: "DeskFields",
        introduction: "Each is a JSON pointer, such as `/ticket/subject`.",
    },
    Section {
        heading: "mailboxes",
        type_name: "Mailbox",
        introduction: "See [Tickets](../guides/tickets.md#mail).",
    },
    Section {
        heading: "workspace",
        type_name: "Workspace",
        introduction: "See [Workspaces](../concepts/workspaces.md).",
    },
    Section {
        heading: "app",
        type_name: "App",
        introduction: "Of the workspace, or of a project. See [Seeing it run](../guides/open.md).",
    },
    Section {
        heading: "kubernetes",
        type_name: "Kubernetes",
        introduction: "See [Kubernetes](../guides/kubernetes.md).",
    },
    Section {
        heading: "requests",
        type_name: "Requests",
        introduction: "Neither is more than its limit under `workspace`.",
    },
    Section {
        heading: "tolerations",
        type_name: "Toleration",
        introduction: "Each has the keys of a pod's toleration.",
    },
    Section {
        heading: "clis",
        type_name: "Clis",
        introduction: "See [Upgrading the CLIs](../guides/upgrading-clis.md).",
    },
    Section {
        heading: "providers",
        type_name: "ProviderEntry",
        introduction: "`anthropic`, `openai`, `gemini`, `openrouter` and `ollama` are predefined. \
                       An entry of such a name changes only the keys that it has. See \
                       [Providers](../guides/providers.md).",
    },
    Section {
        heading: "budget",
        type_name: "Budget",
        introduction: "See [Budgets](../guides/budgets.md#setting-budgets). There is none unless \
                       you set one.",
    },
    Section {
        heading: "prices",
        type_name: "Price",
        introduction: "See [Prices](prices.md).",
    },
    Section {
        heading: "review",
        type_name: "Review",
        introduction: "See [Review](../guides/review.md).",
    },
    Section {
        heading: "retry",
        type_name: "Retry",
        introduction: "See [Failures](../concepts/failures.md#failed-runs).",
    },
    Section {
        heading: "services",
        type_name: "Service",
        introduction: "See [Grants](../guides/grants.md#services).",
    },
    Section {
        heading: "mcp",
        type_name: "McpServer",
        introduction: "See [Grants](../guides/grants.md).",
    },
    Section {
        heading: "guards",
        type_name: "Guards",
        introduction: "See [Guards](../guides/guards.md).",
    },
    Section {
        heading: "remote",
        type_name: "Remote",
        introduction: "See [Remotes](../concepts/remotes.md).",
    },
    Section {
        heading: "forge",
        type_name: "Forge",
        introduction: "See [Pull requests](../guides/pull-requests.md).",
    },
    Section {
        heading: "alerts",
        type_name: "Alerts",
        introduction: "See [Alerts](../guides/alerts.md).",
    },
    Section {
        heading: "channels",
        type_name: "Channel",
        introduction: "See [Notifications](../guides/notifications.md).",
    },
    Section {
        heading: "console",
        type_name: "Console",
        introduction: "See [The console](../guides/console.md#from-a-phone).",
    },
    Section {
        heading: "chat",
        type_name: "Chat",
        introduction: "See [Chat](../guides/chat.md).",
    },
];

/// The source of every file that may declare a section of the config.
fn model_source() -> String {
    let mut source = String::new();
    for folder in ["src/model", "src/model/config"] {
        for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap() {
            let path = entry.unwrap().path();
            if path.is_file() {
                source += &fs::read_to_string(path).unwrap();
            }
        }
    }
    source
}

/// A row of the table for each field of a struct that the config can set.
fn rows(source: &str, type_name: &str) -> String {
    let declaration = format!("pub struct {type_name} {{\n");
    // Other structs may have the same name, but only the config's refuse unknown keys.
    let (start, _) = source
        .match_indices(&declaration)
        .find(|(start, _)| {
            let attribute = source[..*start].lines().next_back().unwrap();
            attribute.contains("deny_unknown_fields")
        })
        .unwrap();
    let (body, _) = source[start + declaration.len()..]
        .split_once("\n}")
        .unwrap();

    let mut rows = String::new();
    let mut comment = Vec::new();
    let mut is_skipped = false;
    for line in body.lines().map(str::trim) {
        if let Some(words) = line.strip_prefix("/// ") {
            comment.push(words);
        } else if line.starts_with("#[") {
            is_skipped = line.contains("serde(skip)");
        } else {
            let (declared, _) = line.split_once(": ").unwrap();
            let key = declared.rsplit(' ').next().unwrap().trim_start_matches('_');
            if !is_skipped {
                assert!(!comment.is_empty(), "{type_name}.{key} has no comment");
                rows += &row(key, &comment.join(" "));
            }
            comment.clear();
            is_skipped = false;
        }
    }
    rows
}

fn row(key: &str, comment: &str) -> String {
    let comment = comment.replace(" Required.", " Default: *required*.");
    let (meaning, default) = comment.split_once(" Default: ").unwrap_or((&comment, ""));
    let default = default.trim_end_matches('.');
    format!("| `{key}` | {default} | {meaning} |\n")
}

#[test]
fn the_config_reference_is_the_code() {
    let source = model_source();
    let mut page = String::from(INTRODUCTION);
    for section in SECTIONS {
        page += &format!("\n## {}\n\n{}\n\n", section.heading, section.introduction);
        page += "| Key | Default | Meaning |\n|---|---|---|\n";
        page += &rows(&source, section.type_name);
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/config.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, &page).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == page,
        "run the tests with UPDATE_DOCS=1"
    );
}
