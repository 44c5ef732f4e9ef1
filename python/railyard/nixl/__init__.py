"""An agent with the interface of NIXL's `nixl_agent`, for programs that are written against that. It needs NumPy.

    agent = railyard.nixl.Agent("decode")
    agent.register_memory(tensors)
    other = agent.add_remote_agent(metadata)    # from the other side's get_agent_metadata()

Both sides must use it: it does not speak NIXL's wire format, and needs no NIXL installed.
"""

from railyard.nixl._agent import BACKEND, Agent
from railyard.nixl._fence import Fence

__all__ = ["BACKEND", "Agent", "Fence"]
