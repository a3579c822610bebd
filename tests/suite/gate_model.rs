//! The gate against a small model of its rules, and against git, over generated histories.

mod quorum;

use std::cell::RefCell;
use std::collections::BTreeSet;

use git2::{Oid, Repository};
use indoc::formatdoc;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use crate::support::lab::text;
use crate::support::{Lab, Ran, array};

const KEYS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
struct Tree {
    /// One bit for each key that `allowed_signers` lists.
    signers: u8,
    has_valid_config: bool,
    content: u8,
}

impl Tree {
    fn lists_key(self, key: usize) -> bool {
        self.signers & (1 << key) != 0
    }
}

/// An approval's trailers.
#[derive(Debug, Clone, PartialEq)]
struct Trailers {
    /// The commits that `Approves-Since` names.
    since: Vec<usize>,
    /// What `Approves-Tree` names.
    tree: Tree,
}

/// Commits refer to each other, and to keys, by number.
#[derive(Debug, Clone)]
struct Commit {
    parents: Vec<usize>,
    tree: Tree,
    trailers: Option<Trailers>,
    signer: Option<usize>,
    /// Whether its message was changed after it was signed.
    is_altered: bool,
}

/// How the next commit is made.
#[derive(Debug, Clone)]
enum Action {
    Edit(Tree),
    /// It names the approvals that are in force, as `approve` would.
    Approve,
    /// As `Approve`, for several tasks: it merges these commits too, and has a tree of its own.
    ApproveMany(Vec<Index>, Tree),
    Merge(Index),
    /// It goes on an earlier commit: a fork, or the start of a rebase.
    Rewind(Index),
    Revert(Index),
    /// It has an earlier commit's message, with that commit's tree or with the present one.
    Pick {
        from: Index,
        has_its_tree: bool,
    },
    /// Its trailers name any commits at all.
    Forge {
        since: Vec<Index>,
        names_own_tree: bool,
    },
}

#[derive(Debug, Clone)]
struct Step {
    action: Action,
    signer: Option<usize>,
    is_altered: bool,
}

/// The rules of `docs/concepts/approvals.md`, written independently of the gate.
#[derive(Default)]
struct Model {
    commits: Vec<Commit>,
    approvals: BTreeSet<usize>,
}

impl Model {
    /// The history that these steps make, after a root. Its head is its last commit.
    fn play(steps: &[Step]) -> Self {
        let mut model = Self::default();
        model.add(Commit {
            parents: Vec::new(),
            tree: Tree {
                signers: 0b011,
                has_valid_config: true,
                content: 0,
            },
            trailers: None,
            signer: Some(0),
            is_altered: false,
        });
        for step in steps {
            let commit = model.next_commit(step);
            model.add(commit);
        }
        model
    }

    fn head(&self) -> usize {
        self.commits.len() - 1
    }

    /// A commit and all of its ancestors.
    fn history(&self, commit: usize) -> BTreeSet<usize> {
        let mut history = BTreeSet::from([commit]);
        for next in (0..=commit).rev() {
            if history.contains(&next) {
                history.extend(&self.commits[next].parents);
            }
        }
        history
    }

    fn approvals_up_to(&self, commit: usize) -> BTreeSet<usize> {
        &self.approvals & &self.history(commit)
    }

    /// The approvals that no later one names. More than one is a fork.
    fn in_force(&self) -> Vec<usize> {
        let approvals = self.approvals_up_to(self.head());
        let mut named = BTreeSet::new();
        for &approval in &approvals {
            if let Some(trailers) = &self.commits[approval].trailers {
                named.extend(trailers.since.iter().copied());
            }
        }
        approvals.difference(&named).copied().collect()
    }

    /// Whether `commit` is intact and signed by a key that `approval` lists.
    fn vouches(&self, approval: usize, commit: &Commit) -> bool {
        let tree = self.commits[approval].tree;
        !commit.is_altered && commit.signer.is_some_and(|key| tree.lists_key(key))
    }

    fn is_approval(&self, id: usize) -> bool {
        let commit = &self.commits[id];
        let Some(trailers) = &commit.trailers else {
            return false;
        };
        let earlier = self.approvals_up_to(id);
        let is_vouched_for =
            |named: &usize| earlier.contains(named) && self.vouches(*named, commit);
        let is_repeat = earlier
            .iter()
            .any(|old| self.commits[*old].trailers == commit.trailers);
        trailers.tree == commit.tree
            && !trailers.since.is_empty()
            && trailers.since.iter().all(is_vouched_for)
            && !is_repeat
            && commit.tree.signers != 0
    }

    fn add(&mut self, commit: Commit) {
        let id = self.commits.len();
        self.commits.push(commit);
        let is_root = id == 0;
        if is_root || self.is_approval(id) {
            self.approvals.insert(id);
        }
    }

    fn next_commit(&self, step: &Step) -> Commit {
        let head = self.head();
        let tree = self.commits[head].tree;
        let choose = |index: &Index| index.index(self.commits.len());
        let mut commit = Commit {
            parents: vec![head],
            tree,
            trailers: None,
            signer: step.signer,
            is_altered: step.is_altered,
        };
        match &step.action {
            Action::Edit(tree) => commit.tree = *tree,
            Action::Approve => {
                let since = self.in_force();
                commit.trailers = Some(Trailers { since, tree });
            }
            Action::ApproveMany(branches, tree) => {
                let mut others: BTreeSet<usize> = branches.iter().map(choose).collect();
                others.remove(&head);
                commit.parents.extend(others);
                commit.tree = *tree;
                commit.trailers = Some(Trailers {
                    since: self.in_force(),
                    tree: *tree,
                });
            }
            Action::Merge(other) => {
                commit.parents = Vec::from_iter(BTreeSet::from([head, choose(other)]));
            }
            Action::Rewind(to) => {
                commit.parents = vec![choose(to)];
                commit.tree = self.commits[choose(to)].tree;
            }
            Action::Revert(to) => commit.tree = self.commits[choose(to)].tree,
            Action::Pick { from, has_its_tree } => {
                let picked = &self.commits[choose(from)];
                commit.trailers.clone_from(&picked.trailers);
                if *has_its_tree {
                    commit.tree = picked.tree;
                }
            }
            Action::Forge {
                since,
                names_own_tree,
            } => {
                let since: BTreeSet<usize> = since.iter().map(choose).collect();
                let content = if *names_own_tree { tree.content } else { 9 };
                commit.trailers = Some(Trailers {
                    since: Vec::from_iter(since),
                    tree: Tree { content, ..tree },
                });
            }
        }
        commit
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let signers = prop_oneof![4 => Just(0b011), 3 => 0_u8..8];
    let tree = (signers, prop::bool::weighted(0.9), 0_u8..3).prop_map(
        |(signers, has_valid_config, content)| Tree {
            signers,
            has_valid_config,
            content,
        },
    );
    let pick =
        any::<(Index, bool)>().prop_map(|(from, has_its_tree)| Action::Pick { from, has_its_tree });
    let forge = (prop::collection::vec(any::<Index>(), 0..3), any::<bool>()).prop_map(
        |(since, names_own_tree)| Action::Forge {
            since,
            names_own_tree,
        },
    );
    let many = (prop::collection::vec(any::<Index>(), 2..6), tree.clone())
        .prop_map(|(branches, tree)| Action::ApproveMany(branches, tree));
    let action = prop_oneof![
    3 => many,
    3 => tree.prop_map(Action::Edit),
    7 => Just(Action::Approve),
    3 => any::<Index>().prop_map(Action::Merge),
    1 => any::<Index>().prop_map(Action::Rewind),
    1 => any::<Index>().prop_map(Action::Revert),
    3 => pick,
    2 => forge,
    ];
    let signer = prop::option::weighted(0.9, 0..KEYS);
    let step =
        (action, signer, prop::bool::weighted(0.08)).prop_map(|(action, signer, is_altered)| {
            Step {
                action,
                signer,
                is_altered,
            }
        });
    prop::collection::vec(step, 1..30)
}

fn key(number: usize) -> PrivateKey {
    Ed25519Keypair::from_seed(&[number as u8 + 1; 32]).into()
}

fn signers_file(tree: Tree) -> String {
    let mut file = String::new();
    for number in 0..KEYS {
        if tree.lists_key(number) {
            let public = key(number).public_key().to_openssh().unwrap();
            file += &format!("key{number} {public}\n");
        }
    }
    file
}

fn write_tree(git: &Repository, tree: Tree) -> Oid {
    let config = if tree.has_valid_config {
        "version: 1\nagents: {a: {kind: claude}}\n"
    } else {
        "agents: [\n"
    };
    let files = [
        (".agentlab/config.yaml", config.into()),
        (".agentlab/allowed_signers", signers_file(tree)),
        ("file", tree.content.to_string()),
    ];
    tree_of_files(git, files)
}

fn tree_of_files(git: &Repository, files: [(&str, String); 3]) -> Oid {
    let mut update = git2::build::TreeUpdateBuilder::new();
    for (path, text) in files {
        let blob = git.blob(text.as_bytes()).unwrap();
        update.upsert(path, blob, git2::FileMode::Blob);
    }
    let empty = git.treebuilder(None).unwrap().write().unwrap();
    let empty = git.find_tree(empty).unwrap();
    update.create_updated(git, &empty).unwrap()
}

/// The commit's object, before it is signed. `earlier` has the ids of the commits before it.
fn commit_text(git: &Repository, commit: &Commit, earlier: &[Oid]) -> String {
    let number = earlier.len();
    let mut text = format!("tree {}\n", write_tree(git, commit.tree));
    for &parent in &commit.parents {
        text += &format!("parent {}\n", earlier[parent]);
    }
    // The commits' times go backwards as often as forwards.
    let time = 1_800_000_000 + number * 7919 % 31;
    text += &formatdoc! {"
        author a <a@example.com> {time} +0000
        committer a <a@example.com> {time} +0000

        Commit {number}

    "};
    if let Some(trailers) = &commit.trailers {
        for &named in &trailers.since {
            text += &format!("Approves-Since: {}\n", earlier[named]);
        }
        text += &format!("Approves-Tree: {}\n", write_tree(git, trailers.tree));
    }
    text
}

fn write_commit(git: &Repository, commit: &Commit, earlier: &[Oid]) -> Oid {
    let signed = commit_text(git, commit, earlier);
    let stored = if commit.is_altered {
        signed.replace("Commit", "Altered")
    } else {
        signed.clone()
    };
    let Some(signer) = commit.signer else {
        let objects = git.odb().unwrap();
        return objects
            .write(git2::ObjectType::Commit, stored.as_bytes())
            .unwrap();
    };
    let signature = key(signer).sign("git", HashAlg::Sha512, signed.as_bytes());
    let signature = signature.unwrap().to_pem(LineEnding::LF).unwrap();
    git.commit_signed(&stored, signature.trim_end(), None)
        .unwrap()
}

/// Makes the model's history the repo's `main`, and returns each commit's id.
fn write_history(git: &Repository, model: &Model) -> Vec<Oid> {
    let mut ids = Vec::new();
    for commit in &model.commits {
        let id = write_commit(git, commit, &ids);
        ids.push(id);
    }
    git.reference("refs/heads/main", ids[model.head()], true, "")
        .unwrap();
    ids
}

/// Compares `agentlab verify` with the model, and adds to `seen` the cases that this history has.
fn check_gate(
    lab: &Lab,
    model: &Model,
    ids: &[Oid],
    seen: &mut BTreeSet<String>,
) -> Result<(), TestCaseError> {
    let report = lab.json(&["verify", "--root", &ids[0].to_string()]);
    let number_of = |approval: &Value| {
        let commit = text(&approval["commit"]);
        ids.iter().position(|id| id.to_string() == commit).unwrap()
    };
    let accepted: BTreeSet<usize> = array(&report["approvals"]).iter().map(number_of).collect();
    prop_assert_eq!(
        accepted,
        model.approvals_up_to(model.head()),
        "{:#}",
        report
    );

    let approvals = model.approvals_up_to(model.head());
    if approvals
        .iter()
        .any(|id| model.commits[*id].parents.len() > 2)
    {
        seen.insert("an approval of several branches".into());
    }

    let reason = report["trunk"]["reason"].to_string();
    let is_forked = reason.contains("fork the chain");
    prop_assert_eq!(is_forked, model.in_force().len() > 1);
    if is_forked {
        seen.insert("a fork".into());
    }
    if let [tip] = model.in_force()[..] {
        let approved = model.commits[tip].tree;
        let is_current = approved == model.commits[model.head()].tree;
        prop_assert_eq!(
            report["ok"] == true,
            approved.has_valid_config && is_current
        );
        let is_stopped = reason.contains("cannot understand");
        prop_assert_eq!(is_stopped, !approved.has_valid_config);
        if is_stopped {
            seen.insert("a config that is not understood".into());
        }
    }
    for rejection in array(&report["rejected"]) {
        seen.insert(text(&rejection["reason"]).into());
    }
    Ok(())
}

/// Compares `git verify-commit` with the model, for the latest commits that name one predecessor.
fn check_signatures(lab: &Lab, model: &Model, ids: &[Oid]) -> Result<(), TestCaseError> {
    for number in model.history(model.head()).into_iter().rev().take(6) {
        let commit = &model.commits[number];
        let Some(trailers) = &commit.trailers else {
            continue;
        };
        let [since] = trailers.since[..] else {
            continue;
        };
        lab.write("listed", &signers_file(model.commits[since].tree));
        let mut verify = lab.command("git");
        verify.args(["-c", "gpg.ssh.allowedSignersFile=listed", "verify-commit"]);
        verify.arg(ids[number].to_string());
        let is_valid = Ran::of(&mut verify, "").code == Some(0);
        prop_assert_eq!(is_valid, model.vouches(since, commit));
    }
    Ok(())
}

/// These tests assert that every kind of case came up, which random histories do not ensure.
/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` take precedence.
fn repeatable(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    }
}

#[test]
fn the_gate_agrees_with_the_model_and_the_model_with_git() {
    let lab = Lab::empty();
    lab.git(&["init", "--quiet", "--bare"]);
    let git = Repository::open(&lab.repo).unwrap();
    let seen = RefCell::new(BTreeSet::new());
    proptest!(repeatable(150), |(steps in steps())| {
        let model = Model::play(&steps);
        let ids = write_history(&git, &model);
        check_gate(&lab, &model, &ids, &mut seen.borrow_mut())?;
        check_signatures(&lab, &model, &ids)?;
    });
    let seen = format!("{:?}", seen.borrow());
    for case in [
        "a fork",
        "several branches",
        "repeats",
        "not signed",
        "not an allowed signer",
        "does not match",
        "not its own tree",
        "not the full id",
        "no usable key",
        "not understood",
    ] {
        assert!(seen.contains(case), "no history had this: {case}");
    }
}
