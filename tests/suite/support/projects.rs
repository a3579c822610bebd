//! Clients' repos, as bare repos beside a lab's own.

use std::fs;
use std::path::PathBuf;

use indoc::formatdoc;

use super::Lab;

/// A project's remote, and the clone in which its owner works.
pub struct ClientRepo<'a> {
    lab: &'a Lab,
    pub url: String,
    clone: PathBuf,
}

impl Lab {
    /// A repo with no commit, whose default branch is `trunk`.
    pub fn empty_client_repo(&self, name: &str) -> ClientRepo<'_> {
        let url = self.beside(&format!("{name}.git")).display().to_string();
        self.git(&["init", "--quiet", "--bare", "--initial-branch=trunk", &url]);
        self.clone_of(name, &url)
    }

    /// The owner's clone of a repo that is elsewhere. It works on `trunk`.
    pub fn clone_of(&self, name: &str, url: &str) -> ClientRepo<'_> {
        let clone = self.beside(&format!("{name}-owner"));
        let folder = clone.display();
        self.sh(&formatdoc! {"
            git init -qb trunk {folder}
            cd {folder}
            git remote add origin {url}
            git config user.name Owner
            git config user.email owner@example.com
        "});
        ClientRepo {
            lab: self,
            url: url.into(),
            clone,
        }
    }

    /// A repo with one commit, which has `code.txt`, added as an approved project.
    ///
    /// `settings` are more keys for its entry in the config, each ending in a comma.
    pub fn project(&self, name: &str, client: &str, settings: &str) -> ClientRepo<'_> {
        let repo = self.empty_client_repo(name);
        repo.commit("code.txt", &format!("the code of {name}\n"));
        self.add_project(
            name,
            &format!("{settings} client: {client}, url: {}", repo.url),
        );
        repo
    }

    /// The patches of the project's commits for which this machine has a branch in `agentlab/code/`.
    pub fn work_on_code_branches(&self, project: &str) -> String {
        self.sh(&formatdoc! {"
            for commit in $(git for-each-ref --format='%(refname:lstrip=-1)' refs/heads/agentlab/code); do
              git -C .git/agentlab/projects/{project}-* log --patch $commit
            done
        "})
    }

    /// Adds an entry with these keys under `projects`, and approves that.
    pub fn add_project(&self, name: &str, keys: &str) {
        let mut config = self.read(".agentlab/config.yaml");
        if !config.contains("\nprojects:\n") {
            config += "\nprojects:\n";
        }
        let with_entry = format!("\nprojects:\n  {name}: {{{keys}}}\n");
        let config = config.replace("\nprojects:\n", &with_entry);
        self.commit(".agentlab/config.yaml", &config);
        self.sh("for remote in $(git remote); do git push -q $remote main; done");
        self.approve(&["--trunk"]);
    }
}

impl ClientRepo<'_> {
    /// Runs a script in the owner's clone.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.lab
            .sh(&format!("cd {}\n{script}", self.clone.display()))
    }

    /// Commits a file on the remote's latest `trunk`, and pushes that. Returns the commit.
    #[track_caller]
    pub fn commit(&self, path: &str, text: &str) -> String {
        self.sh("git fetch -q origin; git merge -q --ff-only origin/trunk 2>/dev/null || true");
        let file = self.clone.join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
        self.sh("git add -A && git commit -qm 'Work by the owner' && git push -q origin trunk");
        self.git("rev-parse HEAD")
    }

    /// Runs git in the owner's clone, once that has fetched.
    #[track_caller]
    pub fn git(&self, arguments: &str) -> String {
        let printed = self.sh(&format!("git fetch -qp origin && git {arguments}"));
        printed.trim().into()
    }

    /// Every ref of the remote, with its commit.
    #[track_caller]
    pub fn refs(&self) -> String {
        self.sh("git ls-remote origin")
    }

    /// Squashes a branch into `trunk` and deletes it, as a forge's button does.
    #[track_caller]
    pub fn squash(&self, branch: &str) {
        self.sh(&formatdoc! {"
            git fetch -q origin
            git merge -q --ff-only origin/trunk
            git merge -q --squash origin/{branch}
            git commit -qm 'Squashed'
            git push -q origin trunk :{branch}
        "});
    }
}
