//! A body as pieces of payload, whichever version of HTTP frames it.

use std::future::poll_fn;
use std::task::Poll;

use hyper::body::Bytes;

use super::{Direction, Meter, Reader, Writer};
use crate::wire::Reason;
use crate::wire::http::{Decoder, Encoder, Framing, Headers};

pub enum Piece {
    Data(Bytes),
    /// With the trailers, which are most often none.
    End(Headers),
}

pub trait Inflow: Send {
    /// Not to be called after the end.
    fn next(&mut self) -> impl Future<Output = Result<Piece, Reason>> + Send;
}

/// One that is dropped before its end does not look complete to its peer.
pub trait Outflow: Send {
    fn send(&mut self, piece: Piece) -> impl Future<Output = Result<(), Reason>> + Send;
}

/// A body in HTTP/1.
pub struct Decoded<'a, 'b> {
    pub from: &'a mut Reader<'b>,
    pub decoder: &'a mut Decoder,
    /// The blame for bad framing.
    pub malformed: Reason,
}

pub struct Encoded<'a, 'b> {
    pub to: &'a mut Writer<'b>,
    pub encoder: Encoder,
}

/// A body to or from an origin, whose bytes are paid for before they pass.
pub struct Metered<'a, T> {
    pub(super) body: T,
    pub(super) meter: &'a dyn Meter,
    /// What has come, and is not paid for yet.
    pub(super) rest: Bytes,
}

impl Inflow for Decoded<'_, '_> {
    async fn next(&mut self) -> Result<Piece, Reason> {
        loop {
            let mut payload = Vec::new();
            let used = self.decoder.decode(self.from.unread(), |piece| payload.extend_from_slice(piece));
            self.from.consume(used.or(Err(self.malformed))?);
            if !payload.is_empty() {
                return Ok(Piece::Data(payload.into()));
            }
            if !self.decoder.is_done() && self.from.fill().await? {
                continue;
            }
            let is_whole = self.decoder.is_done() || self.decoder.plain_rest() == Some(Framing::UntilClose);
            return if is_whole { Ok(Piece::End(self.decoder.trailers())) } else { Err(self.from.broken()) };
        }
    }
}

impl Outflow for Encoded<'_, '_> {
    async fn send(&mut self, piece: Piece) -> Result<(), Reason> {
        let mut out = Vec::new();
        match piece {
            Piece::Data(payload) => self.encoder.piece(&payload, &mut out),
            Piece::End(trailers) => self.encoder.end_with(&trailers, &mut out),
        }
        self.to.send(&out).await
    }
}

impl<T: Inflow> Inflow for Metered<'_, T> {
    async fn next(&mut self) -> Result<Piece, Reason> {
        while self.rest.is_empty() {
            match self.body.next().await? {
                Piece::Data(data) => self.rest = data,
                Piece::End(trailers) => {
                    return pay_whole(self.meter, Direction::Down, trailers.encoded_len())
                        .await
                        .map(|()| Piece::End(trailers));
                }
            }
        }
        Ok(Piece::Data(self.rest.split_to(pay(self.meter, Direction::Down, self.rest.len()).await?)))
    }
}

impl<T: Outflow> Outflow for Metered<'_, T> {
    /// A request's trailers were never judged, so they stay behind.
    async fn send(&mut self, piece: Piece) -> Result<(), Reason> {
        let Piece::Data(mut data) = piece else {
            return self.body.send(Piece::End(Headers::default())).await;
        };
        while !data.is_empty() {
            let paid = pay(self.meter, Direction::Up, data.len()).await?;
            self.body.send(Piece::Data(data.split_to(paid))).await?;
        }
        Ok(())
    }
}

/// For a head, which passes all at once or not at all.
pub(super) async fn pay_whole(
    meter: &dyn Meter,
    direction: Direction,
    mut bytes: usize,
) -> Result<(), Reason> {
    while bytes > 0 {
        bytes -= pay(meter, direction, bytes).await?;
    }
    Ok(())
}

/// Gives how many of the `wanted` bytes may pass.
async fn pay(meter: &dyn Meter, direction: Direction, wanted: usize) -> Result<usize, Reason> {
    poll_fn(|cx| meter.pass(cx.waker(), direction, wanted, &mut |allowed| Poll::Ready(Ok(allowed)))).await
}
