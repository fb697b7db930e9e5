//! Opens the socket, and ends a read when the server has been silent for too long.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use mysql_async::Opts;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{Instant, Sleep, sleep};

use super::io_error;
use crate::mysql::Error;
use crate::mysql::session::TIME_LIMIT;

/// A TCP or Unix socket, with or without TLS.
pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub async fn connect(options: &Opts) -> Result<Box<dyn Socket>, Error> {
    Ok(match options.socket() {
        Some(path) => with_silence_limit(UnixStream::connect(path).await.map_err(io_error)?.into_split()),
        None => with_silence_limit(connect_tcp(options).await.map_err(io_error)?.into_split()),
    })
}

pub async fn connect_tcp(options: &Opts) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((options.ip_or_hostname(), options.tcp_port())).await?;
    stream.set_nodelay(options.tcp_nodelay())?;
    if let Some(idle) = options.tcp_keepalive() {
        SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(idle))?;
    }
    Ok(stream)
}

fn with_silence_limit<R, W>((reader, writer): (R, W)) -> Box<dyn Socket>
where
    R: AsyncRead + Send + Sync + Unpin + 'static,
    W: AsyncWrite + Send + Sync + Unpin + 'static,
{
    let reader = SilenceLimit { reader, timer: Box::pin(sleep(TIME_LIMIT)), is_waiting: false };
    Box::new(tokio::io::join(reader, writer))
}

/// A reader that fails when no byte comes within the time limit. It lies beneath TLS, so that part of a
/// record counts too. The time runs only from a read that finds nothing, so the daemon's own pauses are
/// not taken for the server's silence.
struct SilenceLimit<R> {
    reader: R,
    timer: Pin<Box<Sleep>>,
    is_waiting: bool,
}

impl<R: AsyncRead + Unpin> AsyncRead for SilenceLimit<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if let Poll::Ready(result) = Pin::new(&mut self.reader).poll_read(context, buffer) {
            self.is_waiting = false;
            return Poll::Ready(result);
        }
        if !self.is_waiting {
            self.is_waiting = true;
            self.timer.as_mut().reset(Instant::now() + TIME_LIMIT);
        }
        ready!(self.timer.as_mut().poll(context));
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "no answer in time")))
    }
}
