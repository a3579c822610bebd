//! What the catalog offers.

pub struct Entry {
    pub name: &'static str,
    pub about: &'static str,
    pub item: Item,
}

pub enum Item {
    Agent {
        /// Its settings in the config, without the `kind`.
        settings: &'static str,
        rules: &'static str,
    },
    Service {
        /// Its settings in the config, without the `url`.
        settings: &'static str,
    },
    Egress {
        host: &'static str,
    },
    /// A template for the tasks that alerts open.
    Alert {
        template: &'static str,
    },
    /// A target, with the script that deploys, verifies, previews and compares it.
    Recipe(Recipe),
    /// A tool that every agent has.
    BuiltIn,
}

#[derive(Clone, Copy)]
pub struct Recipe {
    /// `{url}`, `{folder}`, `{mount}` and `{secret}` in it are filled in.
    pub settings: &'static str,
    pub script: &'static str,
    /// Where its containers have the folder, if that is a mount.
    pub mounted_at: &'static str,
}

pub static CATALOG: [Entry; 15] = [
    Entry {
        name: "coder",
        about: "Writes code and its tests, anywhere that is not protected.",
        item: Item::Agent {
            settings: "labels: [code, bug, feature]",
            rules: include_str!("../../../templates/starters/coder.md"),
        },
    },
    Entry {
        name: "reviewer",
        about: "Reads others' work and says what is wrong with it. It changes only notes.",
        item: Item::Agent {
            settings: "labels: [review]\nlane: [\"reviews/**\"]",
            rules: include_str!("../../../templates/starters/reviewer.md"),
        },
    },
    Entry {
        name: "operations",
        about: "Looks after monitoring and deployment, and writes plans for you to sign.",
        item: Item::Agent {
            settings: "labels: [ops, incident]\n\
                       lane: [\"monitoring/**\", \"deploy/**\", \"runbooks/**\"]",
            rules: include_str!("../../../templates/starters/operations.md"),
        },
    },
    Entry {
        name: "researcher",
        about: "Looks into a question and writes up what it found. Give it `web`, or the hosts \
                that it may read.",
        item: Item::Agent {
            settings: "labels: [research]\nlane: [\"research/**\"]",
            rules: include_str!("../../../templates/starters/researcher.md"),
        },
    },
    Entry {
        name: "ask",
        about: "Asks you a question, and waits for the answer. Every agent has it.",
        item: Item::BuiltIn,
    },
    Entry {
        name: "propose_task",
        about: "Suggests a task, which starts only if you accept it. Every agent has it.",
        item: Item::BuiltIn,
    },
    Entry {
        name: "output",
        about: "Hands you files that do not belong in git. Every agent has it.",
        item: Item::BuiltIn,
    },
    Entry {
        name: "loki",
        about: "Searches your logs in Loki, read-only.",
        item: Item::Service {
            settings: "paths: [\"/loki/api/v1/{query,query_range,labels,series}\", \
                       \"/loki/api/v1/label/*/values\"]",
        },
    },
    Entry {
        name: "prometheus",
        about: "Queries your metrics, rules and alerts in Prometheus, read-only.",
        item: Item::Service {
            settings: "paths: \
                       [\"/api/v1/{query,query_range,labels,series,metadata,rules,alerts}\", \
                       \"/api/v1/label/*/values\"]",
        },
    },
    Entry {
        name: "web",
        about: "Reaches any public site. An agent that has this can also send your repo anywhere.",
        item: Item::Egress { host: "\"*\"" },
    },
    Entry {
        name: "diagnose",
        about: "A task for each group of alerts from Alertmanager, which looks for the cause in \
                Prometheus and Loki.",
        item: Item::Alert {
            template: include_str!("../../../templates/alerts/diagnose.md"),
        },
    },
    Entry {
        name: "compose",
        about: "Deploys compose/ with Docker Compose, over SSH. It needs --url and --folder.",
        item: Item::Recipe(Recipe {
            settings: include_str!("../../../templates/recipes/compose.yaml"),
            script: include_str!("../../../templates/recipes/compose.sh"),
            mounted_at: "",
        }),
    },
    Entry {
        name: "ansible",
        about: "Runs the playbook in ansible/.",
        item: Item::Recipe(Recipe {
            settings: include_str!("../../../templates/recipes/ansible.yaml"),
            script: include_str!("../../../templates/recipes/ansible.sh"),
            mounted_at: "",
        }),
    },
    Entry {
        name: "opentofu",
        about: "Applies opentofu/, with its state in a local --folder.",
        item: Item::Recipe(Recipe {
            settings: include_str!("../../../templates/recipes/opentofu.yaml"),
            script: include_str!("../../../templates/recipes/opentofu.sh"),
            mounted_at: "/state",
        }),
    },
    Entry {
        name: "prometheus-rules",
        about: "Installs prometheus-rules/ in a --folder, and reloads the Prometheus at --url.",
        item: Item::Recipe(Recipe {
            settings: include_str!("../../../templates/recipes/prometheus-rules.yaml"),
            script: include_str!("../../../templates/recipes/prometheus-rules.sh"),
            mounted_at: "/rules",
        }),
    },
];
