//! An axum server in front of a backend that slows down when it is given too much at once.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::Router;
use axum::error_handling::HandleErrorLayer;
use axum::extract::State;
use axum::routing::get;
use formic::Pool;
use formic::middleware::HttpLimitLayer;
use http::StatusCode;
use tokio::net::TcpSocket;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;
use tower::limit::GlobalConcurrencyLimitLayer;
use tower::load_shed::LoadShedLayer;

/// How many requests the backend takes at once without slowing down. Every limit is set to it.
const KNEE: usize = 8;
const SERVICE_TIME: Duration = Duration::from_millis(20);
const CODEL_TARGET: Duration = Duration::from_millis(10);
/// About the longest wait after which a response still reaches its client in time.
const CODEL_INTERVAL: Duration = Duration::from_millis(220);
/// Room for a whole burst of new connections.
const BACKLOG: u32 = 1024;

#[derive(Clone, Copy)]
pub enum Limit {
    None,
    Tower,
    TowerShedding,
    Formic,
}

impl Limit {
    pub const ALL: [Self; 4] = [Self::None, Self::Tower, Self::TowerShedding, Self::Formic];

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "no limit",
            Self::Tower => "tower's limit",
            Self::TowerShedding => "tower's limit + LoadShed",
            Self::Formic => "formic with codel",
        }
    }

    fn apply(self, app: Router) -> anyhow::Result<Router> {
        let tower = GlobalConcurrencyLimitLayer::new(KNEE);
        Ok(match self {
            Self::None => app,
            Self::Tower => app.layer(tower),
            Self::TowerShedding => {
                let refuse = HandleErrorLayer::new(async |_| StatusCode::SERVICE_UNAVAILABLE);
                app.layer((refuse, LoadShedLayer::new(), tower))
            }
            Self::Formic => {
                let pool = Pool::builder(KNEE).codel(CODEL_TARGET, CODEL_INTERVAL).build()?;
                app.layer(HttpLimitLayer::new(pool))
            }
        })
    }
}

/// The server runs until the current runtime is dropped.
pub async fn start(limit: Limit) -> anyhow::Result<SocketAddr> {
    let app = limit.apply(Router::new().route("/", get(query)).with_state(TaskTracker::new()))?;
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let address = socket.local_addr()?;
    tokio::spawn(axum::serve(socket.listen(BACKLOG)?, app).into_future());
    Ok(address)
}

/// Past the knee, a query takes longer in proportion to the number under way when it starts.
async fn query(State(under_way): State<TaskTracker>) {
    let _counted = under_way.token();
    sleep(SERVICE_TIME.mul_f64(under_way.len().max(KNEE) as f64 / KNEE as f64)).await;
}
