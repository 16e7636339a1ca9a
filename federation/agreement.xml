<?xml version="1.0" encoding="UTF-8"?>
<wsag:Agreement xmlns:wsag="http://schemas.ggf.org/graap/2007/03/ws-agreement" xmlns:coppice="urn:coppice:feed:1" wsag:AgreementId="{{x .ID}}">
  <wsag:Name>Feed from {{x .Provider}} to {{x .Consumer}}</wsag:Name>
  <wsag:Context>
    <wsag:AgreementInitiator>{{x .Consumer}}</wsag:AgreementInitiator>
    <wsag:AgreementResponder>{{x .Provider}}</wsag:AgreementResponder>
    <wsag:ServiceProvider>AgreementResponder</wsag:ServiceProvider>
    {{- if not .Lapses.IsZero}}
    <wsag:ExpirationTime>{{time .Lapses}}</wsag:ExpirationTime>
    {{- end}}
    <coppice:Since>{{time .Since}}</coppice:Since>
  </wsag:Context>
  <wsag:Terms>
    <wsag:All>
      <wsag:ServiceDescriptionTerm wsag:Name="Feed" wsag:ServiceName="feed">
        <coppice:Feed kind="{{x .Kind}}" origin="{{x .Terms.Site}}">
          <coppice:Filter>{{x .Filter}}</coppice:Filter>
          {{- range .Per}}
          <coppice:Per>{{x .}}</coppice:Per>
          {{- end}}
          <coppice:Path>{{range .Path}}<coppice:Site>{{x .}}</coppice:Site>{{end}}</coppice:Path>
        </coppice:Feed>
      </wsag:ServiceDescriptionTerm>
      {{- if .Terms.Rate}}
      <wsag:GuaranteeTerm wsag:Name="Rate" wsag:Obligated="ServiceProvider">
        <wsag:ServiceScope wsag:ServiceName="feed"/>
        <wsag:ServiceLevelObjective>
          <wsag:KPITarget>
            <wsag:KPIName>most messages a second, for each key</wsag:KPIName>
            <wsag:CustomServiceLevel>{{.Terms.Rate}}</wsag:CustomServiceLevel>
          </wsag:KPITarget>
        </wsag:ServiceLevelObjective>
        <wsag:BusinessValueList/>
      </wsag:GuaranteeTerm>
      {{- end}}
      <wsag:GuaranteeTerm wsag:Name="Delay" wsag:Obligated="ServiceProvider">
        <wsag:ServiceScope wsag:ServiceName="feed"/>
        <wsag:ServiceLevelObjective>
          <wsag:KPITarget>
            <wsag:KPIName>most seconds that a message is held</wsag:KPIName>
            <wsag:CustomServiceLevel>{{seconds .Terms.Delay}}</wsag:CustomServiceLevel>
          </wsag:KPITarget>
        </wsag:ServiceLevelObjective>
        <wsag:BusinessValueList/>
      </wsag:GuaranteeTerm>
      <wsag:GuaranteeTerm wsag:Name="Price" wsag:Obligated="ServiceConsumer">
        <wsag:ServiceScope wsag:ServiceName="feed"/>
        <wsag:ServiceLevelObjective>
          <wsag:KPITarget>
            <wsag:KPIName>credits an hour</wsag:KPIName>
            <wsag:CustomServiceLevel>{{.Terms.Price}}</wsag:CustomServiceLevel>
          </wsag:KPITarget>
        </wsag:ServiceLevelObjective>
        <wsag:BusinessValueList/>
      </wsag:GuaranteeTerm>
    </wsag:All>
  </wsag:Terms>
</wsag:Agreement>
