//! Delivery as a pull request: on a real Gitea, and on stand-ins for GitHub and GitLab.

pub mod crashes;
mod gitea;
mod github_and_gitlab;
mod issues;
mod issues_on_stand_ins;
mod set_up;
mod stand_in;

use indoc::formatdoc;
use serde_json::{Value, json};

use crate::support::projects::ClientRepo;
use crate::support::servers::{Gitea, Response};
use crate::support::{Lab, array, wait_until};

/// A private repo on Gitea with one commit. `bot` and `visitor` can write to it.
struct GiteaRepo<'a> {
    gitea: &'a Gitea,
    /// `OWNER/NAME`.
    slug: String,
    /// It holds no password.
    url: String,
    owner: ClientRepo<'a>,
}

impl<'a> GiteaRepo<'a> {
    /// The client is an organisation, which is made if it is new.
    fn new(gitea: &'a Gitea, lab: &'a Lab, client: &str, name: &str) -> Self {
        gitea.call("ops", "POST", "/orgs", json!({"username": client}));
        let settings = json!({"name": name, "private": true, "default_branch": "trunk"});
        let repos = format!("/orgs/{client}/repos");
        gitea.call("ops", "POST", &repos, settings).json();
        let slug = format!("{client}/{name}");
        let url = format!("{}/{slug}.git", gitea.url);
        let repo = Self {
            gitea,
            owner: lab.clone_of(&format!("{client}-{name}"), &url),
            slug,
            url,
        };
        for user in ["bot", "visitor"] {
            let path = format!("/collaborators/{user}");
            let permission = json!({"permission": "write"});
            repo.call("ops", "PUT", &path, permission).json();
        }
        let code = format!("the code of {name}\n");
        repo.owner.commit("code.txt", &code);
        // Gitea learns of a first push in the background, and has no pull requests until then.
        wait_until("Gitea has the first commit", || {
            repo.call("ops", "GET", "/pulls", Value::Null).status == 200
        });
        repo
    }

    /// The keys of its entry in the config. `visitor` stands for the client's reviewer.
    fn config(&self) -> String {
        let forge = format!(
            "kind: gitea, url: '{}', repo: {}, secret: TOKEN, reviewers: visitor",
            self.gitea.url, self.slug
        );
        format!("url: '{}', forge: {{{forge}}}", self.url)
    }

    fn call(&self, user: &str, method: &str, path: &str, body: Value) -> Response {
        let path = format!("/repos/{}{path}", self.slug);
        self.gitea.call(user, method, &path, body)
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.call("ops", "GET", path, Value::Null).json()
    }

    /// The pull requests from a branch, in any state, the oldest first.
    fn pulls_from(&self, branch: &str) -> Vec<Value> {
        let mut pulls = Vec::new();
        for page in 1.. {
            let listed = self.get(&format!("/pulls?state=all&sort=oldest&page={page}"));
            if array(&listed).is_empty() {
                break;
            }
            pulls.extend_from_slice(array(&listed));
        }
        pulls.retain(|pull| pull["head"]["label"] == branch);
        pulls.sort_by_key(|pull| pull["number"].as_u64());
        pulls
    }

    #[track_caller]
    fn only_pull_from(&self, branch: &str) -> Value {
        let mut pulls = self.pulls_from(branch);
        assert_eq!(pulls.len(), 1, "{pulls:#?}");
        pulls.remove(0)
    }

    #[track_caller]
    fn close(&self, pull: &Value) {
        let path = format!("/pulls/{}", pull["number"]);
        self.call("ops", "PATCH", &path, json!({"state": "closed"}))
            .json();
    }
}

/// Lets the lab's git fetch from Gitea and push there, as `ops`.
fn give_git_the_password(gitea: &Gitea, lab: &Lab) {
    gitea.store_password(lab);
    lab.git(&["config", "--global", "credential.helper", "store"]);
}

fn set_secret(lab: &Lab, name: &str, value: &str) {
    lab.type_in(&["secret", "set", name], value).ok();
}

/// A script for an agent, which adds a line to `file` at each run and says `message` to the client.
fn work(file: &str, message: &str) -> String {
    formatdoc! {r#"
        echo line >>{file}
        mkdir -p "$AGENTLAB_OUTPUT/agentlab"
        cat >"$AGENTLAB_OUTPUT/agentlab/message.md" <<'END'
        {message}
        END
        exit
    "#}
}
