//! Fetches a page and finds its links.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::Uri;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Fetcher(Client<HttpConnector, Empty<Bytes>>);

impl Fetcher {
    pub fn new() -> Self {
        Self(Client::builder(TokioExecutor::new()).build_http())
    }

    /// A job that gives the links on a page, or an error that names the page.
    pub fn links_on(&self, url: Uri) -> impl Future<Output = Result<Vec<Uri>>> + use<> {
        let fetcher = self.clone();
        async move {
            // The clock starts with the job, so time spent in the queue doesn't count.
            let links = async { links_in(&timeout(TIMEOUT, fetcher.get(&url)).await??) };
            links.await.context(url)
        }
    }

    async fn get(&self, url: &Uri) -> Result<String> {
        let response = self.0.get(url.clone()).await?;
        ensure!(response.status().is_success(), response.status());
        let body = response.into_body().collect().await?.to_bytes();
        Ok(String::from_utf8_lossy(&body).into_owned())
    }
}

/// The site writes every link in full, so there are no relative ones to resolve.
fn links_in(html: &str) -> Result<Vec<Uri>> {
    let page = tl::parse(html, tl::ParserOptions::default())?;
    let links = page.nodes().iter().filter_map(|node| {
        let href = node.as_tag()?.attributes().get("href")??;
        Uri::try_from(href.as_bytes()).ok()
    });
    Ok(links.collect())
}
