//! Reading one message, within a limit of size.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt},
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

/// A file of 10 MiB fits, also if a result holds it twice and in base64.
const MAX_MESSAGE_BYTES: usize = 32 * 1024 * 1024;
/// A message that grows past this waits its turn.
const LARGE_BYTES: usize = 1024 * 1024;

/// And must then be whole this soon, since others may be waiting.
const TURN: Duration = Duration::from_secs(20);

/// One message, as far as it has been read.
pub(crate) struct Intake<'a> {
    pub(crate) bytes: Vec<u8>,
    turns: &'a Semaphore,
    /// With its end.
    turn: Option<(SemaphorePermit<'a>, Instant)>,
}

impl<'a> Intake<'a> {
    pub(crate) fn new(turns: &'a Semaphore) -> Self {
        Self { bytes: Vec::new(), turns, turn: None }
    }

    /// Adds a line, with its line break. False at the end of the input.
    pub(crate) async fn add_line(
        &mut self,
        reader: &mut (impl AsyncBufRead + Unpin),
    ) -> io::Result<bool> {
        let before = self.bytes.len();
        loop {
            let room = self.room().await?;
            let mut limited = reader.take(room);
            let reading = limited.read_until(b'\n', &mut self.bytes);
            let added = match self.turn {
                Some((_, end)) => timeout_at(end, reading).await.map_err(|_| {
                    io::Error::new(io::ErrorKind::TimedOut, "a large message has stalled")
                })??,
                None => reading.await?,
            };
            if added == 0 || self.bytes.ends_with(b"\n") {
                return Ok(self.bytes.len() > before);
            }
        }
    }

    pub(crate) async fn add_rest(
        &mut self,
        reader: &mut (impl AsyncBufRead + Unpin),
    ) -> io::Result<()> {
        while self.add_line(reader).await? {}
        Ok(())
    }

    /// How much more may be read before this is asked again. Past the limit, its error is `FileTooLarge`.
    async fn room(&mut self) -> io::Result<u64> {
        let length = self.bytes.len();
        if length > MAX_MESSAGE_BYTES {
            return Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                format!("a message is over the limit of {MAX_MESSAGE_BYTES} bytes"),
            ));
        }
        if length >= LARGE_BYTES && self.turn.is_none() {
            self.turn = self.turns.acquire().await.ok().map(|turn| (turn, Instant::now() + TURN));
        }
        Ok((if length < LARGE_BYTES { LARGE_BYTES } else { MAX_MESSAGE_BYTES + 1 } - length) as u64)
    }
}
