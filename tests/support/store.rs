//! An object store on loopback that speaks just enough of S3, and can have the faults and limits of real ones.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

/// A request for the one bucket, `market`.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub key: String,
    pub query: HashMap<String, String>,
    pub headers: HashMap<String, String>,
    pub came: Instant,
}

/// Gives the status and the code with which a request is refused.
type Refusal = Box<dyn Fn(&Request) -> Option<(u16, &'static str)> + Send>;

#[derive(Default)]
pub struct State {
    pub objects: BTreeMap<String, Vec<u8>>,
    /// The parts of each upload that is open.
    pub uploads: HashMap<String, BTreeMap<u32, Vec<u8>>>,
    pub requests: Vec<Request>,
    pub refusal: Option<Refusal>,
    /// Before each 64 kB of an answer, and of a request's body.
    pub pause: Duration,
    /// How many requests are being answered, and the most that have been at once.
    pub busy: (usize, usize),
}

pub struct ObjectStore {
    endpoint: String,
    pub state: Arc<Mutex<State>>,
}

impl ObjectStore {
    pub fn start() -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        socket2::SockRef::from(&listener).set_recv_buffer_size(PIECE).unwrap();
        let store = Self { endpoint: format!("http://{}", listener.local_addr().unwrap()), state: state.clone() };
        std::thread::spawn(move || {
            for (socket, state) in listener.incoming().flatten().map(|socket| (socket, state.clone())) {
                std::thread::spawn(move || {
                    let mut socket = BufReader::new(socket);
                    while serve(&mut socket, &state).is_some() {}
                });
            }
        });
        store
    }

    pub fn environment(&self) -> Vec<(&str, &str)> {
        let keys =
            [("AWS_ACCESS_KEY_ID", "test-key"), ("AWS_SECRET_ACCESS_KEY", "test-secret"), ("AWS_REGION", "us-east-1")];
        keys.into_iter().chain([("AWS_ENDPOINT_URL", &*self.endpoint)]).collect()
    }

    pub fn refuse(&self, refusal: impl Fn(&Request) -> Option<(u16, &'static str)> + Send + 'static) {
        self.state.lock().refusal = Some(Box::new(refusal));
    }
}

const PIECE: usize = 64 << 10;

fn serve(socket: &mut BufReader<TcpStream>, state: &Mutex<State>) -> Option<()> {
    let head = Vec::from_iter(socket.lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let (method, target, _) = head.first()?.split(' ').collect_tuple()?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let headers = head[1..].iter().filter_map(|line| line.split_once(": "));
    let request = Request {
        method: method.into(),
        key: percent_decode_str(path.trim_start_matches("/market").trim_start_matches('/')).decode_utf8_lossy().into(),
        query: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        headers: headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect(),
        came: Instant::now(),
    };
    let pause = || {
        let pause = state.lock().pause;
        std::thread::sleep(pause)
    };
    let mut body = vec![0; request.headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    body.chunks_mut(PIECE).try_for_each(|piece| socket.read_exact(piece).inspect(|()| pause())).ok()?;
    let (status, headers, body) = {
        let state = &mut *state.lock();
        state.busy = (state.busy.0 + 1, state.busy.1.max(state.busy.0 + 1));
        state.requests.push(request.clone());
        answer(&request, body, state)
    };
    let head = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n{headers}\r\n", body.len());
    let answer = [head.as_bytes(), if method == "HEAD" { &[] } else { &body }].concat();
    let sent = answer.chunks(PIECE).inspect(|_| pause()).try_for_each(|piece| socket.get_mut().write_all(piece));
    state.lock().busy.0 -= 1;
    sent.ok()
}

/// The status, further headers and the body.
fn answer(request: &Request, body: Vec<u8>, state: &mut State) -> (u16, String, Vec<u8>) {
    let Request { method, key, query, headers, .. } = request;
    let failure = |(status, code)| (status, String::new(), format!("<Error><Code>{code}</Code></Error>").into());
    let tag_of = |bytes: &[u8]| format!("\"{:x}\"", crc32fast::hash(bytes));
    let described =
        |bytes: &[u8]| format!("ETag: {}\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n", tag_of(bytes));
    let xml = |text: String| (200, String::new(), text.into());
    if let Some(refusal) = state.refusal.as_ref().and_then(|refusal| refusal(request)) {
        return failure(refusal);
    }
    match (method.as_str(), query.get("uploadId"), state.objects.get(key)) {
        ("GET", ..) if query.contains_key("list-type") => {
            let found =
                state.objects.iter().filter(|(key, _)| key.starts_with(query.get("prefix").map_or("", String::as_str)));
            let mut entries = found.map(|(key, bytes)| {
                let time = "<LastModified>2026-01-01T00:00:00Z</LastModified>";
                format!("<Contents><Key>{key}</Key><Size>{}</Size>{time}</Contents>", bytes.len())
            });
            xml(format!("<ListBucketResult>{}</ListBucketResult>", entries.join("")))
        }
        ("GET" | "HEAD", _, None) => failure((404, "NoSuchKey")),
        ("GET" | "HEAD", _, Some(bytes)) => {
            match headers.get("range").and_then(|range| range["bytes=".len()..].split_once('-')) {
                None => (200, described(bytes), bytes.clone()),
                Some((first, last)) => {
                    let (first, last): (usize, usize) = (first.parse().unwrap(), last.parse().unwrap());
                    let range = format!("Content-Range: bytes {first}-{last}/{}\r\n", bytes.len());
                    (206, described(bytes) + &range, bytes[first..=last].into())
                }
            }
        }
        ("POST", None, _) if query.contains_key("uploads") => {
            let id = state.requests.len().to_string();
            state.uploads.insert(id.clone(), BTreeMap::new());
            xml(format!("<InitiateMultipartUploadResult><UploadId>{id}</UploadId></InitiateMultipartUploadResult>"))
        }
        ("PUT", Some(id), _) => {
            let headers = described(&body);
            state
                .uploads
                .get_mut(id)
                .into_iter()
                .for_each(|parts| _ = parts.insert(query["partNumber"].parse().unwrap(), body.clone()));
            (200, headers, Vec::new())
        }
        ("POST", Some(id), _) => {
            state.objects.insert(key.clone(), state.uploads.remove(id).unwrap().into_values().concat());
            xml("<CompleteMultipartUploadResult><ETag>whole</ETag></CompleteMultipartUploadResult>".into())
        }
        ("DELETE", id, _) => {
            id.map_or_else(|| _ = state.objects.remove(key), |id| _ = state.uploads.remove(id));
            (204, String::new(), Vec::new())
        }
        ("POST", None, _) => {
            let body = String::from_utf8(body).unwrap();
            body.split("<Key>")
                .filter_map(|rest| rest.split_once("</Key>"))
                .for_each(|(key, _)| _ = state.objects.remove(key));
            xml("<DeleteResult></DeleteResult>".into())
        }
        (_, _, Some(_)) if headers.contains_key("if-none-match") => failure((412, "PreconditionFailed")),
        (_, _, old) if headers.get("if-match").is_some_and(|tag| old.is_none_or(|old| *tag != tag_of(old))) => {
            failure((412, "PreconditionFailed"))
        }
        _ => (200, described(state.objects.entry(key.clone()).insert_entry(body).get()), Vec::new()),
    }
}
