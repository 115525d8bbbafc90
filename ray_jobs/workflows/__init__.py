"""What each job does, stage by stage. They reach Ray only through `runtime`."""
