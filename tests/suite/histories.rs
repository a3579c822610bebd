//! The gate against a small model of its rules, and against git, over generated histories.

use std::collections::BTreeSet;

use git2::{Oid, Repository};
use indoc::formatdoc;
use proptest::prelude::*;
use proptest::sample::Index;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use crate::support::lab::text;
use crate::support::{Lab, Ran};

const KEYS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
struct Tree {
    /// One bit for each key that `allowed_signers` lists.
    signers: u8,
    has_valid_config: bool,
    content: u8,
}

#[derive(Debug, Clone)]
struct Commit {
    parents: Vec<usize>,
    tree: Tree,
    /// Its `Approves-Since` and `Approves-Tree`.
    claim: Option<(Vec<usize>, Tree)>,
    signer: Option<usize>,
    is_altered: bool,
}

#[derive(Debug, Clone)]
enum Move {
    Edit(Tree),
    /// Of the approvals that are in force, as `approve` would.
    Approve,
    Merge(Index),
    /// The next commit goes on an earlier one: a fork, or the start of a rebase.
    Rewind(Index),
    Revert(Index),
    /// An earlier commit's message, with its tree or with the present one.
    Pick(Index, bool),
    Forge(Vec<Index>, bool),
}

/// The rules of `docs/concepts/approvals.md`, stated afresh.
#[derive(Default)]
struct Model {
    commits: Vec<Commit>,
    approvals: BTreeSet<usize>,
}

impl Model {
    fn history(&self, commit: usize) -> BTreeSet<usize> {
        let mut history = BTreeSet::from([commit]);
        (0..=commit).rev().for_each(|next| {
            _ = history
                .contains(&next)
                .then(|| history.extend(&self.commits[next].parents))
        });
        history
    }

    fn in_force(&self, head: usize) -> Vec<usize> {
        let approvals = &self.approvals & &self.history(head);
        let is_named = |one: &usize| {
            approvals
                .iter()
                .flat_map(|other| &self.commits[*other].claim)
                .any(|(since, _)| since.contains(one))
        };
        approvals
            .iter()
            .copied()
            .filter(|one| !is_named(one))
            .collect()
    }

    fn vouches(&self, approval: usize, commit: &Commit) -> bool {
        !commit.is_altered
            && commit
                .signer
                .is_some_and(|key| self.commits[approval].tree.signers >> key & 1 == 1)
    }

    fn add(&mut self, commit: Commit) -> usize {
        let id = self.commits.len();
        self.commits.push(commit.clone());
        let earlier = &self.approvals & &self.history(id);
        let is_approval = commit.claim.as_ref().is_some_and(|(since, tree)| {
            *tree == commit.tree
                && !since.is_empty()
                && since
                    .iter()
                    .all(|named| earlier.contains(named) && self.vouches(*named, &commit))
                && earlier
                    .iter()
                    .all(|old| self.commits[*old].claim != commit.claim)
        });
        if id == 0 || is_approval && commit.tree.signers != 0 {
            self.approvals.insert(id);
        }
        id
    }

    /// With its head.
    fn play(moves: &[(Move, Option<usize>, bool)]) -> (Self, usize) {
        let mut model = Self::default();
        let tree = Tree {
            signers: 0b011,
            has_valid_config: true,
            content: 0,
        };
        let mut head = model.add(Commit {
            parents: Vec::new(),
            tree,
            claim: None,
            signer: Some(0),
            is_altered: false,
        });
        for (step, signer, is_altered) in moves.iter().cloned() {
            let tree = model.commits[head].tree;
            let any = |index: Index| index.index(model.commits.len());
            let plain = Commit {
                parents: vec![head],
                tree,
                claim: None,
                signer,
                is_altered,
            };
            let commit = match step {
                Move::Edit(tree) => Commit { tree, ..plain },
                Move::Approve => Commit {
                    claim: Some((model.in_force(head), tree)),
                    ..plain
                },
                Move::Merge(other) => Commit {
                    parents: BTreeSet::from([head, any(other)]).into_iter().collect(),
                    ..plain
                },
                Move::Rewind(to) => Commit {
                    parents: vec![any(to)],
                    tree: model.commits[any(to)].tree,
                    ..plain
                },
                Move::Revert(to) => Commit {
                    tree: model.commits[any(to)].tree,
                    ..plain
                },
                Move::Pick(from, has_its_tree) => {
                    let from = &model.commits[any(from)];
                    Commit {
                        claim: from.claim.clone(),
                        tree: if has_its_tree { from.tree } else { tree },
                        ..plain
                    }
                }
                Move::Forge(since, is_own) => {
                    let since: BTreeSet<usize> = since.into_iter().map(any).collect();
                    Commit {
                        claim: Some((
                            since.into_iter().collect(),
                            Tree {
                                content: if is_own { tree.content } else { 9 },
                                ..tree
                            },
                        )),
                        ..plain
                    }
                }
            };
            head = model.add(commit);
        }
        (model, head)
    }
}

fn moves() -> impl Strategy<Value = Vec<(Move, Option<usize>, bool)>> {
    let signers = prop_oneof![4 => Just(0b011), 3 => 0_u8..8];
    let tree = (signers, prop::bool::weighted(0.9), 0_u8..3).prop_map(
        |(signers, has_valid_config, content)| Tree {
            signers,
            has_valid_config,
            content,
        },
    );
    let step = prop_oneof![
        3 => tree.prop_map(Move::Edit),
        7 => Just(Move::Approve),
        3 => any::<Index>().prop_map(Move::Merge),
        1 => any::<Index>().prop_map(Move::Rewind),
        1 => any::<Index>().prop_map(Move::Revert),
        3 => any::<(Index, bool)>().prop_map(|(from, has_its_tree)| Move::Pick(from, has_its_tree)),
        2 => (prop::collection::vec(any::<Index>(), 0..3), any::<bool>()).prop_map(|(since, is_own)| Move::Forge(since, is_own)),
    ];
    prop::collection::vec(
        (
            step,
            prop::option::weighted(0.9, 0..KEYS),
            prop::bool::weighted(0.08),
        ),
        1..30,
    )
}

fn key(number: usize) -> PrivateKey {
    Ed25519Keypair::from_seed(&[number as u8 + 1; 32]).into()
}

fn signers_file(signers: u8) -> String {
    let listed = (0..KEYS).filter(|number| signers >> number & 1 == 1);
    listed
        .map(|number| {
            format!(
                "key{number} {}\n",
                key(number).public_key().to_openssh().unwrap()
            )
        })
        .collect()
}

/// Their clocks run backwards as often as forwards.
fn write(git: &Repository, commits: &[Commit]) -> Vec<Oid> {
    let tree = |tree: &Tree| {
        let config = if tree.has_valid_config {
            "version: 1\nagents: {a: {kind: claude}}\n"
        } else {
            "agents: [\n"
        };
        let files = [
            (".agentlab/config.yaml", config.into()),
            (".agentlab/allowed_signers", signers_file(tree.signers)),
            ("file", tree.content.to_string()),
        ];
        let mut update = git2::build::TreeUpdateBuilder::new();
        files.iter().for_each(|(path, text)| {
            _ = update.upsert(
                *path,
                git.blob(text.as_bytes()).unwrap(),
                git2::FileMode::Blob,
            )
        });
        update
            .create_updated(
                git,
                &git.find_tree(git.treebuilder(None).unwrap().write().unwrap())
                    .unwrap(),
            )
            .unwrap()
    };
    let mut ids = Vec::<Oid>::new();
    for (number, commit) in commits.iter().enumerate() {
        let lines = |key: &str, named: &[usize]| {
            named
                .iter()
                .map(|named| format!("{key} {}\n", ids[*named]))
                .collect::<String>()
        };
        let claim = commit.claim.iter().map(|(since, claimed)| {
            format!(
                "{}Approves-Tree: {}\n",
                lines("Approves-Since:", since),
                tree(claimed)
            )
        });
        let who = format!(
            "a <a@example.com> {} +0000",
            1_800_000_000 + number * 7919 % 31
        );
        let signed = formatdoc! {"
            tree {tree}
            {lines}author {who}
            committer {who}

            Commit {number}

            {collect_string}",
            tree = tree(&commit.tree),
            lines = lines("parent", &commit.parents),
            collect_string = claim.collect::<String>(),
        };
        let stored = if commit.is_altered {
            signed.replace("Commit", "Altered")
        } else {
            signed.clone()
        };
        let signature = commit.signer.map(|number| {
            key(number)
                .sign("git", HashAlg::Sha512, signed.as_bytes())
                .unwrap()
                .to_pem(LineEnding::LF)
                .unwrap()
        });
        ids.push(match signature {
            Some(signature) => git
                .commit_signed(&stored, signature.trim_end(), None)
                .unwrap(),
            None => git
                .odb()
                .unwrap()
                .write(git2::ObjectType::Commit, stored.as_bytes())
                .unwrap(),
        });
    }
    ids
}

#[test]
fn the_gate_agrees_with_the_model_and_the_model_with_git() {
    let lab = Lab::empty();
    lab.git(&["init", "--quiet", "--bare"]);
    let git = Repository::open(&lab.repo).unwrap();
    let seen = std::cell::RefCell::new(BTreeSet::new());
    let cases = std::env::var("PROPTEST_CASES").map_or(150, |cases| cases.parse().unwrap());
    proptest!(ProptestConfig { cases, failure_persistence: None, ..ProptestConfig::default() }, |(moves in moves())| {
        let (model, head) = Model::play(&moves);
        let ids = write(&git, &model.commits);
        git.reference("refs/heads/main", ids[head], true, "").unwrap();
        let report = lab.json(&["verify", "--root", &ids[0].to_string()]);
        let number = |entry: &serde_json::Value| ids.iter().position(|id| id.to_string() == text(&entry["commit"])).unwrap();
        let accepted: BTreeSet<usize> = report["approvals"].as_array().unwrap().iter().map(number).collect();
        prop_assert_eq!(&accepted, &(&model.approvals & &model.history(head)), "{:#}", report);
        let is_forked = report["trunk"]["reason"].to_string().contains("fork the chain");
        prop_assert_eq!(is_forked, model.in_force(head).len() > 1);
        if let [tip] = model.in_force(head)[..] {
            let approved = model.commits[tip].tree;
            prop_assert_eq!(report["ok"] == true, approved.has_valid_config && approved == model.commits[head].tree);
            let is_stopped = report["trunk"]["reason"].to_string().contains("cannot understand");
            prop_assert_eq!(is_stopped, !approved.has_valid_config);
            if is_stopped {
                seen.borrow_mut().insert("a config that is not understood".to_owned());
            }
        }

        for commit in model.history(head).into_iter().rev().take(6) {
            let Some(([since], _)) = model.commits[commit].claim.as_ref().map(|(since, tree)| (&since[..], tree)) else { continue };
            lab.write("listed", &signers_file(model.commits[*since].tree.signers));
            let verdict = Ran::of(lab.command("git").args(["-c", "gpg.ssh.allowedSignersFile=listed", "verify-commit", &ids[commit].to_string()]), "");
            prop_assert_eq!(verdict.code == Some(0), model.vouches(*since, &model.commits[commit]));
        }
        let mut seen = seen.borrow_mut();
        seen.extend(is_forked.then(|| "a fork".to_owned()));
        seen.extend(report["rejected"].as_array().unwrap().iter().map(|rejection| text(&rejection["reason"]).to_owned()));
    });
    let seen = format!("{:?}", seen.borrow());
    for case in [
        "a fork",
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
