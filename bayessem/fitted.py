class Fit:
    def __init__(self, model, posterior, seed): self.p=posterior
    def summary(self): return self.p.summary(0.95)
    def draws(self,n): return self.p.draws(n)
    @property
    def idata(self): return {"sample_stats": self.p.statistics}
