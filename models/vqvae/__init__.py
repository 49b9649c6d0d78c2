"""The video and audio VQ-VAEs of the MUGEN paper."""
