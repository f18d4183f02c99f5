//! A slow site to crawl. Each of its hosts is a loopback port, and counts its own load.
//!
//! The home page links to every host's index, an index to that host's articles, and an article
//! back home. The home page also has two bad links, and one to a host outside the site.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{Html, Response};
use axum::routing::get;
use http::{StatusCode, Uri};
use tokio::net::TcpListener;

const HOSTS: usize = 24;
const ARTICLES_PER_HOST: usize = 10;
const LATENCY: Duration = Duration::from_millis(100);

pub struct Site {
    hosts: Vec<Arc<Host>>,
    load: Arc<Load>,
}

impl Site {
    /// Serves the site until the runtime shuts down.
    pub async fn serve() -> io::Result<Self> {
        let load = Arc::default();
        let (mut hosts, mut listeners) = (Vec::new(), Vec::new());
        for _ in 0..=HOSTS {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            hosts.push(Arc::new(Host {
                authority: listener.local_addr()?.to_string(),
                load: Load::default(),
                site_load: Arc::clone(&load),
            }));
            listeners.push(listener);
        }

        for (host, listener) in hosts.iter().zip(listeners) {
            tokio::spawn(axum::serve(listener, routes(host, &hosts)).into_future());
        }
        // The last host is served and linked to, but is somebody else's.
        hosts.pop();
        Ok(Self { hosts, load })
    }

    pub fn home(&self) -> Uri {
        self.hosts[0].url("/")
    }

    pub fn contains(&self, url: &Uri) -> bool {
        url.authority()
            .is_some_and(|authority| self.hosts.iter().any(|host| *authority == host.authority))
    }

    /// The most requests that were being answered at once.
    pub fn peak(&self) -> usize {
        self.load.peak.load(SeqCst)
    }

    /// The most requests that any one host was answering at once.
    pub fn peak_per_host(&self) -> usize {
        let peaks = self.hosts.iter().map(|host| host.load.peak.load(SeqCst));
        peaks.fold(0, usize::max)
    }
}

struct Host {
    authority: String,
    load: Load,
    site_load: Arc<Load>,
}

impl Host {
    fn url(&self, path: &str) -> Uri {
        let url = format!("http://{}{path}", self.authority);
        url.parse().expect("the site's own URLs are valid")
    }
}

fn routes(host: &Arc<Host>, all_hosts: &[Arc<Host>]) -> Router {
    let indexes = all_hosts.iter().map(|host| host.url("/articles"));
    let bad_links = [host.url("/missing"), host.url("/broken")];
    let articles = (0..ARTICLES_PER_HOST).map(|n| host.url(&format!("/articles/{n}")));
    Router::new()
        .route("/", get(page(indexes.chain(bad_links))))
        .route("/articles", get(page(articles)))
        .route("/articles/{n}", get(page([all_hosts[0].url("/")])))
        .route("/broken", get(StatusCode::INTERNAL_SERVER_ERROR))
        .layer(from_fn_with_state(Arc::clone(host), answer_slowly))
}

fn page(links: impl IntoIterator<Item = Uri>) -> Html<String> {
    let anchor = |url| format!("<a href=\"{url}\">{url}</a>\n");
    Html(links.into_iter().map(anchor).collect())
}

async fn answer_slowly(State(host): State<Arc<Host>>, request: Request, next: Next) -> Response {
    let _counted = (host.load.enter(), host.site_load.enter());
    tokio::time::sleep(LATENCY).await;
    next.run(request).await
}

#[derive(Default)]
struct Load {
    now: AtomicUsize,
    peak: AtomicUsize,
}

impl Load {
    fn enter(&self) -> Counted<'_> {
        self.peak.fetch_max(self.now.fetch_add(1, SeqCst) + 1, SeqCst);
        Counted(self)
    }
}

/// A request's share of a [`Load`].
struct Counted<'a>(&'a Load);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.now.fetch_sub(1, SeqCst);
    }
}
