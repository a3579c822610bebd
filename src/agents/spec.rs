//! All that agentlab knows about one agent CLI, as data.
//!
//! Arguments, variables, paths and file contents are templates. `${name}` stands for:
//!
//! | Name | Value |
//! |---|---|
//! | `folder`, `cli_home` | The CLI's own folder, and the folder that holds that |
//! | `home`, `repo` | The run's home folder, and its clone |
//! | `credential` | The file that holds a login |
//! | `shim_dir` | The folder of the shells that keep a command from a login |
//! | `relay` | The broker's address, as `host:port` |
//! | `token`, `token_end`, `token_variable` | The run's token, its last 20 bytes, its variable |
//! | `session` | The id of the session to resume |
//! | `retries` | How often a CLI should retry a model call |
//! | `briefing`, `briefing_toml` | The briefing, as it is and as a TOML string |
//! | `denied_tools` | The [`AgentSpec::denied_tools`] that apply, joined by commas |
//! | `mcp_servers` | [`AgentSpec::mcp_server`], once for each server |

use super::decoders::Decoder;
use crate::model::config::Kind;
use crate::protocol::LOGIN_HOME;

pub struct AgentSpec {
    /// Its word in the config.
    pub kind: Kind,
    pub program: &'static str,
    pub pin: VersionPin,
    pub(super) decoder: Decoder,

    /// In order, after the program.
    pub(super) arguments: &'static [When<&'static [&'static str]>],
    /// Comes last, if the agent's config names a model. `${model}` stands for that.
    pub(super) model_argument: &'static str,
    pub(super) environment: &'static [When<Variable>],
    pub(super) files: &'static [When<SettingsFile>],
    pub(super) denied_tools: &'static [When<&'static str>],
    pub(super) mcp_server: McpServerTemplate,
    /// What goes before the briefing on its standard input.
    pub(super) briefing_prefix: &'static str,

    /// The name of the folder, in a home, where it keeps its settings, login and sessions.
    pub folder: &'static str,
    /// The files in that folder that make up a login. The first is the credential.
    pub login_files: &'static [&'static str],
    /// The hosts that it talks to with a login, on port 443.
    pub(super) login_hosts: &'static [&'static str],
    /// Where in that folder it writes its conversations. A run starts with only its own task's.
    pub session_folder: &'static str,
    /// What a person must be told before signing in.
    pub sign_in_hint: Option<&'static str>,
    /// The exit code with which it says that its login is no good.
    pub(super) signed_out_exit_code: Option<i32>,

    pub(super) models: ModelNames,
    pub(super) rules_template: &'static str,
}

/// The version that the tests run, which is the default, and the package that names the latest.
pub struct VersionPin {
    pub version: &'static str,
    pub npm_package: &'static str,
}

/// The models that the pinned version asks for when it is given a short name, or none.
pub(super) struct ModelNames {
    pub default: &'static str,
    /// Each short name, and the model that it stands for.
    pub aliases: &'static [(&'static str, &'static str)],
    /// An ending that the CLI takes as an option and leaves out of the name that it sends.
    pub option_suffix: Option<&'static str>,
}

/// A value that applies to a launch if all of its conditions hold.
pub(super) struct When<T> {
    pub conditions: &'static [Condition],
    pub value: T,
}

#[derive(Clone, Copy)]
pub(super) enum Condition {
    Unattended,
    /// A person has attached to it.
    Interactive,
    /// It goes on with an earlier run's session.
    Resuming,
    SigningIn,
    NotSigningIn,
    /// The CLI calls its vendor itself, with a subscription.
    Login,
    /// The broker calls the provider for it.
    Key,
    /// Its provider may search and fetch for it.
    Web,
    NoWeb,
    /// At least one of [`AgentSpec::denied_tools`] applies.
    DeniesTools,
}

pub(super) struct Variable {
    pub name: &'static str,
    pub value: &'static str,
}

pub(super) struct SettingsFile {
    pub path: &'static str,
    pub format: Format,
    pub parts: &'static [When<&'static str>],
}

/// How the parts of a file are put together.
#[derive(Clone, Copy)]
pub(super) enum Format {
    /// One after another, as they are.
    Text,
    /// Each part is a JSON object, and the file is one compact object with all of their keys.
    Json,
}

/// How one MCP server is written in a settings file, with `${name}` and `${url}`.
pub(super) struct McpServerTemplate {
    pub entry: &'static str,
    pub separator: &'static str,
}

pub(super) const fn always<T>(value: T) -> When<T> {
    when(&[], value)
}

pub(super) const fn when<T>(conditions: &'static [Condition], value: T) -> When<T> {
    When { conditions, value }
}

pub(super) const fn variable(name: &'static str, value: &'static str) -> Variable {
    Variable { name, value }
}

impl AgentSpec {
    /// Its folder when it has a login. That one outlasts runs.
    pub(super) fn login_folder(&self) -> String {
        format!("{LOGIN_HOME}/{}", self.folder)
    }

    /// The path of the file that holds its login. agentlab only ever asks whether it is there.
    pub fn credential(&self) -> String {
        format!("{}/{}", self.login_folder(), self.login_files[0])
    }

    /// The model that it asks for when its config says `model`. `None`: it sends that name as it
    /// is.
    pub fn resolve_model<'a>(&self, model: Option<&'a str>) -> Option<&'a str> {
        let written = model.unwrap_or_default();
        let without_suffix = self
            .models
            .option_suffix
            .and_then(|suffix| written.strip_suffix(suffix));
        let name = without_suffix.unwrap_or(written);
        if name.is_empty() {
            return Some(self.models.default);
        }
        match self.models.aliases.iter().find(|(alias, _)| *alias == name) {
            Some((_, model)) => Some(model),
            None => without_suffix,
        }
    }
}
