use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse};
use serde_json::Value;
use std::sync::{Arc, Mutex};

/// An HTTP server on loopback that keeps the JSON it is sent, and answers by a script.
pub struct Server {
    pub url: String,
    received: Arc<Mutex<Vec<(HeaderMap, Value)>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Server {
    /// `answer` gets each request's number and body.
    pub fn start(answer: impl Fn(usize, &Value) -> (u16, Value) + Clone + Send + Sync + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, received) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
        let kept = received.clone();
        let handle = async move |headers: HeaderMap, body: axum::body::Bytes| {
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let mut kept = kept.lock().unwrap();
            let (status, reply) = answer(kept.len(), &body);
            kept.push((headers, body));
            let (status, told) =
                (StatusCode::from_u16(status).unwrap(), reply["retry_after"].as_str().map(str::to_owned));
            let headers = AppendHeaders(told.map(|seconds| ("retry-after", seconds)));
            match super::model::events(&kept[kept.len() - 1].1, &reply) {
                Some(events) => (status, events).into_response(),
                None => (status, headers, axum::Json(reply)).into_response(),
            }
        };
        runtime.spawn(async {
            axum::serve(
                listener,
                axum::Router::new().fallback(handle).layer(axum::extract::DefaultBodyLimit::disable()),
            )
            .await
        });
        Self { url, received, _runtime: runtime }
    }

    pub fn received(&self) -> Vec<(HeaderMap, Value)> {
        self.received.lock().unwrap().clone()
    }
}
