"""What this machine costs a paged, recurrent mixture of experts, after volotat/mini-AGI."""
