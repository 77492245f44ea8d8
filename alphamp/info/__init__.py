from alphamp.info.channels import Capacity, channel_capacity
from alphamp.info.sources import rate_distortion, rate_distortion_curve
