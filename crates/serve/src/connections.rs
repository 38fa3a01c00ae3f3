//! Accepts connections, and closes those that are idle or stalled.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutStream;

use crate::limits;
use crate::routes::Service;

/// How long a connection past the limit has for the request that will be refused.
const REFUSAL_TIME: Duration = Duration::from_secs(1);
/// The pause after a failure to accept, which most often means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves until `stop`, and then until the requests under way are answered.
pub(crate) async fn serve(listener: TcpListener, service: &Arc<Service>, stop: impl Future) {
    let places = Arc::new(Semaphore::new(limits::CONNECTIONS));
    let open = GracefulShutdown::new();
    let mut stop = pin!(stop);
    while let Either::Right((accepted, _)) = select(&mut stop, pin!(listener.accept())).await {
        match accepted {
            Ok((stream, _)) => start(stream, service, &places, &open),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    open.shutdown().await;
}

fn start(
    stream: TcpStream,
    service: &Arc<Service>,
    places: &Arc<Semaphore>,
    open: &GracefulShutdown,
) {
    let place = Arc::clone(places).try_acquire_owned().ok();
    let has_place = place.is_some();
    let timeout = if has_place { service.client_timeout } else { REFUSAL_TIME };

    // A token should leave at once, and not wait for a full packet.
    let _ = stream.set_nodelay(true);
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(timeout));
    let service = Arc::clone(service);
    let answer = service_fn(move |request| {
        let service = Arc::clone(&service);
        async move { Ok::<_, Infallible>(service.answer(request, has_place).await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(timeout)
        .max_buf_size(limits::HEADER_BYTES)
        .keep_alive(has_place)
        .serve_connection(TokioIo::new(Box::pin(stream)), answer);
    let connection = open.watch(connection);
    tokio::spawn(async move {
        if let Err(error) = connection.await {
            tracing::debug!("a connection ended: {error}");
        }
        drop(place);
    });
}
