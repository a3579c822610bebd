//! A model server on loopback that says what a test scripts, and remembers what it was sent.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

pub struct Model {
    pub url: String,
    received: Arc<Mutex<Vec<Request>>>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
}

pub struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    /// Each is sent as soon as it is yielded. `None` drops the connection in mid-reply.
    chunks: Box<dyn Iterator<Item = Option<String>> + Send>,
}

impl Model {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), received: Arc::default() };
        let (answer, received) = (Arc::new(answer), model.received.clone());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (answer, received) = (answer.clone(), received.clone());
                std::thread::spawn(move || {
                    socket.set_nodelay(true).ok()?;
                    let mut reader = BufReader::new(&socket);
                    while let Some(request) = Request::read(&mut reader) {
                        received.lock().unwrap().push(request.clone());
                        answer(&request).write(&socket)?;
                    }
                    Some(())
                });
            }
        });
        model
    }

    pub fn received(&self) -> Vec<Request> {
        self.received.lock().unwrap().clone()
    }

    /// The config that sends the three vendors' calls here.
    pub fn providers(&self) -> String {
        let entries =
            ["anthropic", "openai", "gemini"].map(|name| format!("  {name}: {{base_url: '{}'}}\n", self.url));
        format!("providers:\n{}", entries.concat())
    }
}

impl Request {
    /// Every string in the body, in order.
    pub fn text(&self) -> String {
        fn gather(value: &Value) -> String {
            match value {
                Value::String(text) => format!("{text}\n"),
                Value::Array(items) => items.iter().map(gather).collect(),
                Value::Object(fields) => fields.values().map(gather).collect(),
                _ => String::new(),
            }
        }
        gather(&self.body)
    }

    fn read(reader: &mut impl BufRead) -> Option<Self> {
        let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let path = lines.next()?.split(' ').nth(1)?.to_owned();
        let header =
            |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()));
        let headers: HashMap<String, String> = lines.filter_map(header).collect();
        let mut body = Vec::new();
        let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
        reader.take(length).read_to_end(&mut body).ok()?;
        Some(Self { path, headers, body: serde_json::from_slice(&body).unwrap_or_default() })
    }
}

impl Reply {
    pub fn json(status: u16, body: &Value) -> Self {
        Self { status, ..Self::chunks("application/json", [Some(body.to_string())]) }
    }

    pub fn events(events: impl IntoIterator<Item = Value, IntoIter: Send + 'static>) -> Self {
        Self::chunks("text/event-stream", events.into_iter().map(|event| Some(Self::event(&event))))
    }

    pub fn event(event: &Value) -> String {
        let name = event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
        format!("{name}data: {event}\n\n")
    }

    pub fn chunks(
        kind: &str,
        chunks: impl IntoIterator<Item = Option<String>, IntoIter: Send + 'static>,
    ) -> Self {
        Self { status: 200, headers: Vec::new(), chunks: Box::new(chunks.into_iter()) }
            .header("content-type", kind)
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }

    fn write(self, mut socket: &TcpStream) -> Option<()> {
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head =
            format!("HTTP/1.1 {} Scripted\r\n{headers}transfer-encoding: chunked\r\n\r\n", self.status);
        socket.write_all(head.as_bytes()).ok()?;
        for chunk in self.chunks.chain([Some(String::new())]) {
            let chunk = chunk?;
            socket.write_all(format!("{:x}\r\n{chunk}\r\n", chunk.len()).as_bytes()).ok()?;
        }
        Some(())
    }
}
