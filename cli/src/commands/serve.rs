//! The services: `up`, `orchestrator` and `agent`.

use crate::Exit;
use crate::args::{Place, Serve};
use crate::host::{self, Host};
use crate::session::{Holder, holder};
use crate::supervisor::Supervisor;
use agentmesh_definition::Source;
use agentmesh_sdk::Replica;
use agentmesh_transport::{BusAddress, MeshFolder, stop_signal};
use anyhow::{Result, bail};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

const USUAL_ADDRESS: &str = "127.0.0.1:7700";

pub async fn serve(Serve { place, listen }: Serve, with_replicas: bool) -> Result<Exit> {
    let folder = MeshFolder::at(&place.dir)?;
    let (loaded, watched) = folder.load_watched();
    let mesh = Arc::new(loaded?.mesh);
    if with_replicas {
        Supervisor::check(&mesh)?;
    }
    let lock = match holder(&folder, &place.bus.bus).await? {
        Holder::Us(lock) => lock,
        Holder::Other { .. } if !with_replicas && place.bus.bus != BusAddress::Embedded => {
            (1..).find_map(|number| folder.try_lock(number).transpose()).expect("some number is free")?
        }
        Holder::Other { server } => bail!("this folder's mesh is already running, at {}", server.url),
    };
    let listener = match host::listen(listen.as_deref().unwrap_or(USUAL_ADDRESS)).await {
        Err(_) if listen.is_none() => host::listen("127.0.0.1:0").await?,
        listener => listener?,
    };
    let mut host = Host::open(&folder, lock, mesh, &place.bus, listener).await?;
    tracing::info!(
        "the API and the console are at {}, and the token in {}",
        host.server.url,
        folder.state("server.json").display()
    );
    // A terminal is no log.
    if std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        let token = percent_encoding::utf8_percent_encode(&host.server.token, percent_encoding::NON_ALPHANUMERIC);
        crate::print::note(format_args!("open the console: {}/#token={token}", host.server.url));
    }
    let signal = stop_signal();
    let served = async {
        host.work(with_replicas)?;
        tokio::select! {
            () = signal => Ok(Exit::Done),
            error = host.failure() => Err(error),
            never = crate::reload::follow(&host, &folder, watched), if with_replicas => match never {},
        }
    };
    let result = served.await;
    host.stop().await.and(result)
}

pub async fn agent(role: &str, place: Place, seat: Option<String>) -> Result<Exit> {
    let (folder, orphaned) = (MeshFolder::at(&place.dir)?, CancellationToken::new());
    let replica = match seat {
        None => Replica::new(folder, role, place.bus)?,
        Some(seat) => {
            let Some(line) = std::io::stdin().lines().next() else { return Ok(Exit::Done) };
            let orphaned = orphaned.clone().drop_guard();
            std::thread::spawn(move || (std::io::copy(&mut std::io::stdin(), &mut std::io::sink()), drop(orphaned)));
            let mut replica =
                Replica::with_definition(serde_json::from_str::<Source>(&line?)?.compile()?, folder, role, place.bus)?;
            replica.seat = seat;
            replica
        }
    };
    let signal = stop_signal();
    let draining = CancellationToken::new();
    let abort = async {
        orphaned
            .run_until_cancelled(async {
                signal.await;
                draining.cancel();
                stop_signal().await;
            })
            .await;
    };
    agentmesh_kinds::serve(&replica, draining.cancelled(), abort).await.map(|()| Exit::Done)
}
