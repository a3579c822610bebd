//! The tools that agentlab itself gives an agent, served as MCP. They only record things for a
//! person.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};

use super::monitor::RunMonitor;
use crate::base::text;
use crate::model::graph;
use crate::model::names::Name;
use crate::model::records::Proposed;
use crate::model::task::Task;
use crate::protocol::{ASK_TOOL, PLAN_TOOL, PROPOSE_TOOL};

const MAX_REQUEST: usize = 8 << 20;
const MAX_TEXT: usize = 8 << 10;
const MAX_GRAPH_TEXT: usize = 64 << 10;
const MAX_PROPOSALS: usize = 10;

pub type Service<T> = StreamableHttpService<T, NeverSessionManager>;

#[derive(Clone)]
pub struct Tools {
    monitor: Arc<RunMonitor>,
    goal: Option<Goal>,
}

/// What is known of a task with `mode: plan`.
#[derive(Clone)]
pub struct Goal {
    pub task: Arc<Task>,
    /// The projects that its tasks may be in.
    pub projects: Vec<Name>,
    /// The project that it is in itself.
    pub own_project: Option<Name>,
}

pub fn service<T: ServerHandler + Clone>(handler: T) -> Service<T> {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_REQUEST);
    StreamableHttpService::new(move || Ok(handler.clone()), Arc::default(), config)
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("agentlab", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let mut tools = vec![
            tool(
                ASK_TOOL,
                "Ask the operator something that you cannot go on without. This ends your run, so \
                 commit first. A later run gets the answer and carries on from your branch.",
                &[(
                    "question",
                    "The question, with all that is needed to answer it and the options that you \
                     see",
                )],
            ),
            tool(
                PROPOSE_TOOL,
                "Propose a follow-up task that is outside your own. It starts only if the \
                 operator accepts it.",
                &[
                    ("title", "What to do, in a line"),
                    ("description", "Why, and how to tell that it is done"),
                ],
            ),
        ];
        if self.goal.is_some() {
            tools.push(tool(
                PLAN_TOOL,
                "Propose all the tasks that reach your goal. A second call replaces the first.",
                &[("tasks", graph::FORMAT)],
            ));
        }
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Value::Object(call.arguments.unwrap_or_default());
        let arguments = self.monitor.log.mask.apply_to_json(arguments);
        let result = match &*call.name {
            ASK_TOOL => self.ask(&arguments),
            PROPOSE_TOOL => self.propose(&arguments),
            PLAN_TOOL => self.propose_graph(&arguments),
            _ => return Err(ErrorData::invalid_params("there is no such tool", None)),
        };
        Ok(match result {
            Ok(reply) => CallToolResult::success(vec![ContentBlock::text(reply)]).into(),
            Err(cause) => CallToolResult::error(vec![ContentBlock::text(cause)]).into(),
        })
    }
}

impl Tools {
    pub fn new(monitor: Arc<RunMonitor>, goal: Option<Goal>) -> Self {
        Self { monitor, goal }
    }

    fn ask(&self, arguments: &Value) -> Result<&'static str, String> {
        let question = argument(arguments, "question")?;
        if question.is_empty() {
            return Err("`question` is empty".into());
        }
        let all = match &self.monitor.taken().question {
            Some(earlier) => format!("{earlier}\n\n{question}"),
            None => question.to_owned(),
        };
        if all.len() > 2 * MAX_TEXT {
            return Err("you have asked enough for one run; stop now".into());
        }
        self.monitor.log.note(format!("it asks: {question}"));
        self.monitor.set_question(all);
        Ok(
            "Your question is recorded. No answer will come in this run. Update your handoff and \
             stop now.",
        )
    }

    /// A graph that could not run is refused with the cause, for the agent to mend.
    fn propose_graph(&self, arguments: &Value) -> Result<&'static str, String> {
        let goal = self
            .goal
            .as_ref()
            .ok_or("this task is not a goal; propose single tasks")?;
        let text = arguments["tasks"].as_str().unwrap_or_default();
        if text.len() > MAX_GRAPH_TEXT {
            return Err(format!(
                "`tasks` is over {MAX_GRAPH_TEXT} bytes; shorten it"
            ));
        }
        let mut tasks = graph::parse(text, &goal.projects).inspect_err(|cause| {
            self.monitor
                .log
                .note(format!("its graph is refused: {cause}"))
        })?;
        for task in &mut tasks {
            task.project = task.project.take().or(goal.own_project.clone());
            task.stack |= goal.task.stack && !task.after.is_empty();
        }
        let proposed = Proposed {
            id: format!("plan-for-{}", goal.task.id).parse()?,
            title: format!("Plan for: {}", text::short(&goal.task.title, 100)),
            description: graph::render(&tasks),
            graph: tasks,
        };
        self.monitor
            .log
            .note(format!("it proposes:\n{}", proposed.description.trim_end()));
        let proposals = &mut self.monitor.taken().proposals;
        proposals.retain(|earlier| earlier.id != proposed.id);
        proposals.push(proposed);
        Ok("The tasks are recorded. End with a few sentences on why you divided the goal so.")
    }

    fn propose(&self, arguments: &Value) -> Result<&'static str, String> {
        let title = text::short(argument(arguments, "title")?, 120);
        let description = argument(arguments, "description")?;
        let proposed = Proposed {
            id: title.parse()?,
            title,
            description: description.into(),
            graph: Vec::new(),
        };
        let proposals = &mut self.monitor.taken().proposals;
        proposals.retain(|earlier| earlier.id != proposed.id);
        if proposals.len() >= MAX_PROPOSALS {
            return Err(format!(
                "a run may propose {MAX_PROPOSALS} tasks; put the rest in your handoff"
            ));
        }
        self.monitor
            .log
            .note(format!("it proposes: {}\n{description}", proposed.title).trim_end());
        proposals.push(proposed);
        Ok("The proposal is recorded. Carry on with your own task.")
    }
}

fn argument<'a>(arguments: &'a Value, name: &str) -> Result<&'a str, String> {
    let text = arguments[name].as_str().unwrap_or_default().trim();
    if text.len() > MAX_TEXT {
        return Err(format!("`{name}` is over {MAX_TEXT} bytes; shorten it"));
    }
    Ok(text)
}

/// `arguments` has the name and the description of each. All are required strings.
pub fn tool(name: &'static str, description: &str, arguments: &[(&str, &str)]) -> Tool {
    let mut required = Vec::new();
    let mut properties = serde_json::Map::new();
    for &(name, description) in arguments {
        required.push(name);
        let property = json!({"type": "string", "description": description});
        properties.insert(name.into(), property);
    }
    let schema = json!({"type": "object", "required": required, "properties": properties});
    Tool::new(name, description.to_owned(), rmcp::model::object(schema))
}
