//! The settings with which OpenCode works as an agent of `kind: acp`.

use serde_json::{Value, json};

use super::launch::{LaunchMode, LaunchRequest, briefing_file, skills_folder};
use crate::model::config::Api;
use crate::protocol::message::{File, Launch};
use crate::protocol::{RELAY_ADDRESS, RUN_HOME};

/// In its home.
pub const SESSION_FOLDER: &str = ".local/share/opencode";

/// These are set to 1.
const SWITCHES: [&str; 5] = [
    "OPENCODE_DISABLE_PROJECT_CONFIG",
    "OPENCODE_DISABLE_EXTERNAL_SKILLS",
    "OPENCODE_DISABLE_AUTOUPDATE",
    "OPENCODE_DISABLE_MODELS_FETCH",
    "OPENCODE_DISABLE_LSP_DOWNLOAD",
];

/// It is long because the broker has its own timeout, and explains it.
const MCP_TIMEOUT_MS: u32 = 3_600_000;

/// A module that never finishes loading.
const LAST_PLUGIN: &str = "await new Promise(() => {});\n";

pub fn configure(launch: &mut Launch, request: &LaunchRequest<'_>) {
    for name in SWITCHES {
        launch.env.insert(name.into(), "1".into());
    }
    let mut settings = common_settings();
    // The switch against the repo's skills also stops the search for the granted ones.
    if !request.skills.is_empty() {
        settings["skills"] = json!({"paths": [skills_folder(request.agent)]});
    }
    if let Some(api) = request.api {
        add_provider(&mut settings, api, request);
    }
    if request.mode != LaunchMode::Unattended {
        add_what_a_client_would_send(&mut settings, request);
    }
    launch
        .env
        .insert("OPENCODE_CONFIG_CONTENT".into(), settings.to_string());
    shut_out_repos_plugins(launch);
    skip_plugin_library(launch);
}

fn settings_folder() -> String {
    format!("{RUN_HOME}/.config/opencode")
}

/// OpenCode has two loaders of plugins, and the newer one obeys neither `--pure` nor
/// `OPENCODE_DISABLE_PROJECT_CONFIG`. It imports plugins one after another in the background, and
/// begins with those under `plugins` in this folder's settings. So it never gets to the repo's.
///
/// The older loader, which the operator's own plugins go through, does not read that key.
fn shut_out_repos_plugins(launch: &mut Launch) {
    let folder = settings_folder();
    let plugin = format!("{folder}/last-plugin.js");
    let settings = json!({"plugins": [plugin]}).to_string();
    let files = &mut launch.files;
    files.insert(plugin, File::from(LAST_PLUGIN));
    files.insert(format!("{folder}/opencode.json"), File::from(settings));
    // The image or the agent's `env` might otherwise send it to another folder.
    launch.env.insert("OPENCODE_CONFIG_DIR".into(), folder);
}

fn common_settings() -> Value {
    json!({
        // The guard sees only what OpenCode asks about. It does not pass on the requests of a
        // subagent, which would wait for ever.
        "permission": {"*": "allow", "bash": "ask", "edit": "ask", "task": "deny"},
        // A title would cost a call to a second model.
        "agent": {"title": {"disable": true}},
        "share": "disabled",
        "snapshot": false,
        "experimental": {"mcp_timeout": MCP_TIMEOUT_MS},
    })
}

fn add_provider(settings: &mut Value, api: Api, request: &LaunchRequest<'_>) {
    let (name, version) = match api {
        Api::Anthropic => ("anthropic", "v1"),
        Api::OpenAi => ("openai", "v1"),
        Api::Gemini => ("google", "v1beta"),
    };
    let base_url = format!("http://{RELAY_ADDRESS}/{version}");
    let mut provider = json!({"options": {"baseURL": base_url, "apiKey": request.token}});
    if let Some(model) = &request.agent.model {
        // It refuses a model that is neither in its own list nor declared.
        provider["models"] = json!({model: {}});
        settings["model"] = format!("{name}/{model}").into();
    }
    settings["enabled_providers"] = json!([name]);
    settings["provider"] = json!({name: provider});
}

/// A person who starts OpenCode in a run by hand has the briefing and the MCP servers too.
fn add_what_a_client_would_send(settings: &mut Value, request: &LaunchRequest<'_>) {
    settings["instructions"] = json!([briefing_file()]);
    for server in request.mcp_servers() {
        settings["mcp"][&server.name] = json!({
            "type": "remote",
            "url": server.url(),
            "headers": {"Authorization": format!("Bearer {}", request.token)},
        });
    }
}

/// At each start OpenCode asks npm for its library for plugins, unless that seems to be installed.
fn skip_plugin_library(launch: &mut Launch) {
    let folder = settings_folder();
    let lock = json!({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}});
    let files = &mut launch.files;
    files.insert(format!("{folder}/node_modules/.keep"), File::from(""));
    files.insert(
        format!("{folder}/package-lock.json"),
        File::from(lock.to_string()),
    );
}
