"""What a worker says of itself each time that the driver asks."""

from dataclasses import dataclass, field


@dataclass
class Heartbeat:
    """A worker's latest status. The two times are by the driver's clock."""

    rank: int
    node: str
    process: int
    collective_count: int = 0
    done: bool = False
    error: Exception | None = None  # a UserError or RunError, which a restart would not fix
    crash: str = ""  # any other exception
    received: float = field(default=0.0, compare=False)
    advanced: float = field(default=0.0, compare=False)  # when its collective count last rose

    def __str__(self) -> str:
        return f"worker {self.rank} (process {self.process} on {self.node})"
